"""Prompts, with python-liquid as the oracle wherever we claim Liquid's meaning."""

import random
import subprocess
import sys
from dataclasses import replace

import liquid
import pytest

from symphony_tick.errors import Fault, UsageFault
from symphony_tick.issue import Blocker, Issue
from symphony_tick.workflow.prompt import check_prompt, render_prompt

ISSUE = Issue(
    "id-1",
    "APP-12",
    "Fix the <b>Login</b> & page",
    "Todo",
    description="  First line\nsecond  line\r\nthird {{ attempt }} ",
    priority=2,
    labels=("ui", "Bug", "api", "ui"),
    blocked_by=(Blocker("b1", "APP-3", "Done"), Blocker("b2", "APP-1", "Todo")),
    native_ref={"number": 12, "items": "mine"},
    created_at=1767603600,
)
BARE = Issue("id-2", "APP-13", "", "In Progress", priority=0)
ORACLE = liquid.Environment(undefined=liquid.StrictUndefined, strict_filters=True)


def render(template, issue=ISSUE, attempt=None):
    check_prompt(template, "WORKFLOW.md")
    return render_prompt(template, issue, attempt)


def oracle(template, issue=ISSUE, attempt=None):
    return ORACLE.from_string(template).render(issue=issue.variables(), attempt=attempt)


TEXT_FILTERS = [
    *("upcase", "downcase", "capitalize", "strip", "lstrip", "rstrip", "strip_newlines", "size"),
    *("escape", "url_encode", "first", "last", "truncate", "truncatewords", "default"),
    "newline_to_br",
    *("append: '!'", "append: 3", "prepend: 'a, b | c'", "remove: 'i'", "remove_first: 'i'"),
    *("replace: 'i', 'I'", "replace: 'i'", "replace_first: 'i', '\\n'", "default: 'none'"),
    *("truncate: 9", "truncate: 9, '~'", "truncate: '27'", "truncatewords: 2, '~'"),
    *("split: ' ' | join: '+'", "split: '' | size", "split: 'i' | last", "truncatewords: 0"),
    *("plus: 1", "minus: '2'", "times: 1.5", "divided_by: 2", "divided_by: 4.0", "modulo: 3"),
    *("abs", "ceil", "floor", "round", "round: 1", "at_least: 1", "at_most: 1", "plus: 0.1"),
]
VALUES = ["issue.title", "issue.description", "issue.priority", "attempt", "-7", "2.55", "'12'"]
TESTS = [
    *("attempt", "issue.title", "issue.priority", "issue.labels", "nil", "true", "false", "''"),
    *("attempt == nil", "attempt != null", "attempt > 1", "attempt <= 3", "2 >= attempt"),
    *("issue.priority < 2", "issue.priority == '2'", "issue.priority == 2.0", "1 == true"),
    *("issue.title == empty", "issue.title != blank", "' ' == blank", "' ' == empty"),
    *("empty == issue.labels", "issue.description == blank", "issue.description == empty"),
    *("issue.labels contains 'ui'", "issue.labels contains 'u'", "issue.title contains 'Log'"),
    *("issue.description contains 'line'", "issue.identifier contains 12", "'a' < 'b'"),
    *("issue.state <> 'Todo'", "issue.labels.size > 1", "issue.dispatchable == true"),
    *("false and false or true", "true or false and false", "false or true and false or true"),
]
TEMPLATES = [
    "{{ issue.labels[0] }} {{ issue.labels[-1] }} {{ issue['title'] }} {{ issue.labels.last }}",
    "{{ issue.native_ref.number }} {{ issue.native_ref.items }} {{ issue.title.size }}",
    "{% assign key = 'state' %}{{ issue[key] }} {{ issue.blocked_by.first[key] }}",
    "{{ true }} {{ false }} {{ nil }} {{ 1.50 }} {{ 'a\\nb' }} {{ \"it's\" }} {{ '{%' }}",
    "{{ issue.labels | sort | join }} {{ issue.labels | sort_natural | uniq | reverse | join }}",
    "{{ issue.labels | concat: issue.labels | size }} {{ issue.labels | slice: 1, 2 | join }}",
    "{{ issue.title | slice: 4, 3 }} {{ issue.title | slice: -4, 9 }} {{ issue.title | slice: 1 }}",
    "{{ issue.blocked_by | sort: 'identifier' | map: 'id' | compact | join: ',' }}",
    "{{ issue.blocked_by | where: 'state', 'Done' | map: 'identifier' | first }}",
    "{{ issue.blocked_by | reject: 'state', 'Done' | where: 'id' | uniq: 'id' | size }}",
    "{{ issue.created_at | date: '%a %d %B %Y, %H:%M' }}",
    "{% for n in (1..issue.priority) %}{{ n }}{% endfor %}{% for n in (3..1) %}x{% endfor %}",
    "{% for l in issue.labels limit: 2 offset: 1 reversed %}{{ l }}{{forloop.rindex}}{% endfor %}",
    "{% for l in issue.labels %}{% if l == 'api' %}{% break %}{% endif %}{{ l }}{% endfor %}",
    "{% for l in issue.labels %}{% continue %}{{ l }}{% else %}none{% endfor %}.",
    "{% for l in issue.description %}[{{ l }}]{% endfor %}{% for l in attempt %}x{% endfor %}",
    "{% for pair in issue.native_ref %}{{ pair[0] }}={{ pair.last }};{% endfor %}",
    "{% for a in (1..2) %}{% for b in (1..2) %}{{ forloop.parentloop.index }}{{ forloop.index }}"
    "{% endfor %}{{ forloop.last }}{% endfor %}",
    "{% for l in issue.labels %}{% assign seen = l %}{% endfor %}{{ seen }}",
    "{% assign l = 1 %}{% for l in issue.labels %}{% assign l = 2 %}{{ l }}{% endfor %}{{ l }}",
    "{% assign my-name = 'x' %}{% assign loop = 1 %}{% for n in (1..2) %}{{ my-name }}{{ loop }}"
    "{% endfor %}",
    "{% assign attempt = attempt | default: 0 %}{{ attempt }}",
    "{% capture a %}1{% endcapture %}{% capture a %}{{ a }}2{% endcapture %}{{ a | plus: 1 }}",
    "{% case issue.state %} {% when 'x' or 'Todo' %}a{% when 'Todo' %}b{% else %}c{% endcase %}",
    "{% case 1 %}{% when 1 %}{% case 2 %}{% when 3 %}a{% endcase %}{% else %}b{% endcase %}.",
    "{% unless true %}a{% elsif true %}b{% else %}c{% endunless %}",
    "a{% if true %}\n  {% assign x = 1 %}\n{% endif %}b{% if true %} {% else %}x{% endif %}c",
    "a{% if false %}x{% elsif true %} {% else %}y{% endif %}b",
    "a \n{%- if true -%}\n b \n{%- endif -%}\n c {{- 1 -}} d {{-1}}",
    "a {%- raw %} {{ x }} {% endraw %} b {% raw %}{% if %}{% endraw %}",
    "a {%- comment -%} {% nope %} {% comment %}x{% endcomment %} {%- endcomment -%} b",
    "a{% # a note %}b{% echo issue.state | upcase %}",
    "{% if attempt\n  or issue.priority %}x{% endif %} {# kept #} }} %} { { ${#a[@]}",
]


@pytest.mark.parametrize("template", TEMPLATES)
def test_tags_mean_what_liquid_means(template):
    assert render(template) == oracle(template)


@pytest.mark.parametrize("spelling", TEXT_FILTERS)
def test_filters_mean_what_liquid_means(spelling):
    template = "|".join(f"{{{{ {value} | {spelling} }}}}" for value in VALUES)
    for issue, attempt in ((ISSUE, 3), (BARE, None)):
        assert render(template, issue, attempt) == oracle(template, issue, attempt)


@pytest.mark.parametrize("test", TESTS)
def test_conditions_mean_what_liquid_means(test):
    template = f"{{% if {test} %}}yes{{% else %}}no{{% endif %}}"
    for issue, attempt in ((ISSUE, 3), (BARE, None)):
        assert render(template, issue, attempt) == oracle(template, issue, attempt)


def random_template(chance, depth=0, in_loop=False):
    def tag(words):
        return f"{{%{chance.choice(['', '', '-'])} {words} {chance.choice(['', '', '-'])}%}}"

    def body(in_loop=in_loop):
        return random_template(chance, depth + 1, in_loop)

    def test():
        joint = f" {chance.choice(['and', 'or'])} "
        return joint.join(chance.sample(TESTS, chance.randint(1, 2)))

    def otherwise():
        return chance.choice([str, lambda: tag("else") + body()])()

    def value():
        return f"{chance.choice([*VALUES, 'kept'])} | {chance.choice(TEXT_FILTERS)}"

    makers = [
        lambda: chance.choice([" ", "\n", "word", " two words\n"]),
        lambda: chance.choice([" ", "\n\n"]),
        lambda: f"{{{{ {value()} }}}}",
        lambda: tag(f"assign kept = {value()}"),
        lambda: chance.choice([tag("break"), tag("continue"), "{{ forloop.index }}"]) * in_loop,
    ]
    blocks = [
        lambda: tag(f"if {test()}") + body() + tag(f"elsif {test()}") + body() + tag("endif"),
        lambda: tag(f"unless {test()}") + body() + otherwise() + tag("endunless"),
        lambda: tag("for l in issue.labels") + body(True) + otherwise() + tag("endfor"),
        lambda: tag("case attempt") + tag("when 1, 3") + body() + otherwise() + tag("endcase"),
        lambda: tag("capture kept") + "." + body() + tag("endcapture"),
    ]
    makers += blocks if depth < 3 else []
    return "".join(chance.choice(makers)() for _ in range(chance.randint(0, 3)))


@pytest.mark.parametrize("seed", range(4))
def test_random_templates_mean_what_liquid_means(seed):
    chance = random.Random(seed)
    for _ in range(60):
        template = "{% assign kept = 'x' %}" + random_template(chance) + "[{{ kept }}]"
        for issue, attempt in ((ISSUE, 3), (BARE, None)):
            assert render(template, issue, attempt) == oracle(template, issue, attempt), template


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ issue.labels }}|{{ issue.title | append: attempt | size }}", "ui, Bug, api, ui|27"),
        ("{{ issue.blocked_by[0] }}", '{"id": "b1", "identifier": "APP-3", "state": "Done"}'),
        ("{{ issue.labels | json }}", '["ui", "Bug", "api", "ui"]'),
        ("[{{ issue.labels[9] }}{{ issue.url.size }}{{ attempt | join }}]", "[]"),
        ("{% if attempt %}{% assign note = 'again' %}{% endif %}[{{ note }}]", "[]"),
        ("{% capture gap %}\n{% endcapture %}[{{ gap }}]", "[\n]"),
        ("a {%- raw %} b {% endraw -%} c", "a b c"),
        ("{% for n in (1..3) limit: 0 %}x{% else %}none{% endfor %}", "none"),
        ("{% if attempt %}a{% elif not attempt and 'ui' in issue.labels %}b{% endif %}", "b"),
        ("{% if (false and false) or 'x' not in issue.labels %}a{% endif %}", "a"),
        ("{% if not (attempt or true) %}a{% elif (attempt | plus: 2) == 2 %}b{% endif %}", "b"),
        ("{% if issue.state in ['Todo', 'Rework'] and attempt is none %}a{% endif %}", "a"),
        ("{% if issue.labels | length > 3 and issue.title is not none %}a{% endif %}", "a"),
        ('{{ issue.labels | unique | join("\\n") | upper() }}', "UI\nBUG\nAPI"),
        ("{% set n = attempt | default(0) %}{% set m %}{{ n }}!{% endset %}{{ m }}", "0!"),
        (
            "{% for l in issue.labels %}{{loop.index}}{{ '.' if loop.last else ',' }}{% endfor %}",
            "1,2,3,4.",
        ),
    ],
)
def test_what_we_add_to_liquid(template, expected):
    assert render(template) == expected


def test_an_empty_prompt_still_names_the_issue():
    assert render(" \n", replace(BARE, title="Paint")).endswith("tracker.\n\nAPP-13: Paint")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ isue.title }}", "unknown variable `isue`. Did you mean issue?"),
        ("{{ issue.titel }}", "unknown field `titel`. Did you mean title?"),
        ("{{ issue['titel'] }}", "unknown field `titel`"),
        ("{{ issue.title.upper }}", "unknown field `upper`"),
        ("{{ issue.__class__ }}", "unknown field `__class__`"),
        ("{{ issue.labels.first.name }}", "unknown field `name`"),
        ("{{ issue.blocked_by.state }}", "unknown field `state`"),
        ("{% assign it = issue %}{{ it.titel }}", "unknown field `titel`"),
        ("{% for b in issue.blocked_by %}{{ b.title }}{% endfor %}", "unknown field `title`"),
        ("{% assign b = issue.blocked_by | reverse | first %}{{ b.url }}", "unknown field `url`"),
        ("{{ issue.blocked_by | map: 'title' }}", "unknown field `title`"),
        ("{% for n in (1..2) %}{{ forloop.idx }}{% endfor %}", "unknown field `idx`"),
        ("{% for n in (1..2) %}{% endfor %}{{ n }}", "unknown variable `n`"),
        ("{{ forloop.index }}", "unknown variable `forloop`"),
        ("{{ range }}", "unknown variable `range`"),
        ("{{ issue.title | upcas }}", "unknown filter `upcas`. Did you mean upcase?"),
    ],
)
def test_an_unknown_name_is_refused_in_a_branch_not_taken(template, cause):
    with pytest.raises(UsageFault) as caught:
        check_prompt(f"one\n{{% if\nfalse %}}\n{template}{{% endif %}}", "WORKFLOW.md", 10)
    assert caught.value.code == "template_render_error"
    assert caught.value.message.startswith(f"WORKFLOW.md: line 13: {cause}")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        *((f"{{% {tag} 'x' %}}", f"unknown tag `{tag}`") for tag in ("include", "macro", "cycle")),
        *((f"{{% {tag} %}}", "out of place") for tag in ("endif", "else", "break", "when 1")),
        *((f"{{% {tag} %}}", "never closed") for tag in ("if true", "raw", "comment", "capture a")),
        ("{{ issue.title", "never closed"),
        ("{% if true %}{% endfor %}", "put {% endif %} first"),
        ("{% if true %}{% else if false %}{% endif %}", "got `if`"),
        ("{% if true %}{% else %}{% else %}{% endif %}", "out of place"),
        ("{% case 1 %}lost{% when 1 %}{% endcase %}", "only `when`"),
        ("{{ }}", "expected a value"),
        ("{{ 'open }}", "expected a value"),
        ("{{ attempt + 1 }}", "Use the filter `plus`"),
        ("{{ issue.description or 'x' }}", "Use the filter `default`"),
        ("{{ issue.title.size() }}", "got `(`"),
        ("{% if attempt = 1 %}{% endif %}", "got `=`"),
        ("{% if attempt is defined %}{% endif %}", "expected `none`"),
        ("{{ issue.title | append }}", "`append` takes 1"),
        ("{{ issue.title | truncate: 1, 2, 3 }}", "`truncate` takes 0 to 2"),
        ("{% if true %}" * 17, "nested more than 16"),
        ("{{ " + "(" * 40 + "1" + ")" * 40 + " }}", "nested more than 32"),
        ("{{ 1" + " | abs" * 40 + " }}", "nested more than 32"),
        ("{% if " + "not " * 190 + "true %}", "nested more than 32"),
        ("{{ 1" + " | abs" * 4000 + " }}", "more than 200 words"),
        ("{% if true %}" + "{% elsif true %}" * 101, "more than 100 branches"),
        ("{{ 1 }}" * 2001, "more than 2,000 tags"),
    ],
    ids=lambda value: value[:40],
)
def test_what_is_not_supported_is_refused(template, cause):
    with pytest.raises(UsageFault) as caught:
        check_prompt("\n" + template, "WORKFLOW.md", 5)
    assert caught.value.code == "template_parse_error"
    assert caught.value.message.startswith("WORKFLOW.md: line 6: ")
    assert cause in caught.value.message


def test_a_template_at_every_limit_renders():
    chain = "{{ 1" + " | abs" * 31 + " }}{{ " + "(" * 31 + "2" + ")" * 31 + " }}"
    tests = "{% if " + " or ".join(["false"] * 99) + " %}" + "{% elsif false %}" * 99 + "{% else %}"
    loops = "{% for n in (1..1) %}" * 15 + tests + chain + "{% endif %}"
    template = loops + "{% else %}{% endfor %}" * 15 + "{{ 3 }}" * 1800
    assert render(template) == "12" + "3" * 1800
    assert render(tests * 16 + chain + "{% endif %}" * 16) == "12"


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ issue.native_ref.nope }}", "unknown field `nope`"),
        ("{{ issue.native_ref.keys }}", "unknown field `keys`"),
        ("{{ 1 | divided_by: 0 }}", "`divided_by` was given a bad number"),
        ("{{ issue.title | truncate: 'x' }}", "expected a whole number"),
        ("{% if issue.title > 1 %}{% endif %}", "text cannot be compared with a number"),
    ],
)
def test_a_fault_that_depends_on_values_names_its_line(template, cause):
    with pytest.raises(Fault) as caught:
        render("\n" + template)
    assert caught.value.code == "template_render_error"
    assert caught.value.message == f"the prompt: line 2: {cause}."


def test_a_long_description_renders_up_to_the_limit():
    issue = replace(ISSUE, description=("x" * 99 + "\n") * 10_000)
    lines = (
        "{% assign all = issue.description | split: '\n' %}{% for l in all %}{{ l }}{% endfor %}"
    )
    assert len(render(lines, issue)) == 990_000
    assert len(render("{{ issue.description }}", issue)) == 1_000_000
    with pytest.raises(Fault, match="limit of 1,000,000 characters"):
        render("{{ issue.description }}.", issue)


def test_runaway_templates_stop_within_bounded_time_and_memory(capped):
    big = "{% assign a = (1..99999) | join %}"
    often = "{% for i in (1..99999) %}"
    templates = [
        often * 3 + "{% endfor %}" * 3,
        "{% capture a %}" + often + "x" * 50_000 + "{% endfor %}{% endcapture %}",
        big + often + "{% assign a = a | append: a %}{% endfor %}",
        big + often + "{% capture a %}{{ a }}{{ a }}{% endcapture %}{% endfor %}",
        "{% assign a = (1..2) %}" + often + "{% assign a = a | concat: a %}{% endfor %}",
        "{% assign a = 9 %}" + often + "{% assign a = a | times: a %}{% endfor %}",
        big + often + "{% assign b = a | split: '' | sort_natural %}{% endfor %}",
        big + "{{ a | replace: '', a }}",
        big + "{{ (1..99999) | join: a }}",
        big + "{{ 'now' | date: a }}",
        "{{ (1..999999999999) }}",
    ]
    script = """
from symphony_tick.issue import Issue
from symphony_tick.workflow.prompt import render_prompt
def attempt(template):
    render_prompt(template, Issue("", "", "", ""), None)
"""
    assert capped(script, templates) == ["template_render_error"] * len(templates)


def test_checking_needs_no_jinja2():
    script = (
        "import sys; from symphony_tick.workflow.prompt import check_prompt;"
        "check_prompt('{% if attempt %}{{ issue.title | upcase }}{% endif %}', 'W');"
        "print('jinja2' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
