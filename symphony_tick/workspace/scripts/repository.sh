# Opens the repositories in a workspace without trusting them. Every other script follows this one.
#
# Git never runs on a workspace's own git dir, whose config could name a program. It runs on a
# scratch one, with our config and a copy of the index, that borrows the objects and refs.
# A "part" is the workspace's top or a repository nested in it. All of this must run on bash 3.2.
set -eu -o pipefail
export LC_ALL=C COPYFILE_DISABLE=1
unset CDPATH TAR_OPTIONS GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_CONFIG \
  GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES

fail() { printf '%s\n' "$1" >&2; exit "${2:-1}"; }
is_file() { [ -f "$1" ] && [ ! -L "$1" ]; }
exists() { [ -e "$1" ] || [ -L "$1" ]; }
# Whether this is a folder with no link or `..` anywhere in its path.
is_real() { (cd -P "$1" 2>/dev/null && [ "$PWD" = "$1" ]); }
is_within() { case $1/ in "$2"/*) ;; *) return 1 ;; esac; }
# resolve PATH FROM: a folder's real path.
resolve() { (cd -P "$2" && cd -P -- "$1" && pwd) 2>/dev/null; }
without_logins() {
  sed -E -e 's#([Hh][Tt][Tt][Pp][Ss]?://)[^/ ]*@#\1#g' -e 's#(://[^/:@ ]*):[^/ ]*@#\1@#g' \
    -e 's#(://[^? ]*)\?[^ ]*#\1#g'
}

[ ! -L "$1" ] && top=$(resolve "$1" /) || fail "$1 is not a folder."
shift
top_gitdir=$top
# What a git dir holds while a merge, a rebase or the like is under way.
UNDER_WAY='MERGE_HEAD MERGE_MSG MERGE_MODE CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD
  rebase-merge rebase-apply sequencer'

# Not in /tmp, where a sandboxed agent could write our config.
make_scratch() {
  scratches=~/.local/state/symphony-tick
  [ -d "$scratches" ] || (umask 077 && mkdir -p "$scratches")
  scratch=$(mktemp -d "$scratches/.scratch.XXXXXXXX")
  trap 'rm -rf "$scratch" 2>/dev/null || { chmod -R u+rwX "$scratch"; rm -rf "$scratch"; }' EXIT
}

# locate DIR: sets gitdir and common. They lie outside the workspace only for a worktree that its
# base repository acknowledges. `commondir` is never believed.
locate() {
  local line
  gitdir=$1/.git common=$1/.git
  [ ! -L "$gitdir" ] || return 1
  if [ -f "$gitdir" ]; then
    line=$(head -c 4096 "$gitdir")
    gitdir=$(resolve "${line#gitdir: }" "$1") || return 1
    common=${gitdir%/worktrees/*}
    if [ "$gitdir" = "$common/worktrees/${gitdir##*/}" ] && is_file "$gitdir/gitdir"; then
      line=$(head -c 4096 "$gitdir/gitdir")
      [ "$(resolve "${line%/.git}" "$gitdir")" = "$1" ] || return 1
    else
      common=$gitdir
      [ "$gitdir" != "$1" ] || return 1
      is_within "$gitdir" "$top" || is_within "$gitdir" "$top_gitdir" || return 1
    fi
  fi
  [ -f "$gitdir/HEAD" ] && [ -f "$common/HEAD" ] && [ -d "$common/objects" ] &&
    [ -d "$common/refs" ] || return 1
  # A link would lead git out of the workspace, and a pipe would hang it.
  [ -z "$(find "$gitdir"/{HEAD,index,sharedindex.*,logs,reftable} \
    "$common"/{config,objects,refs,packed-refs,reftable,logs,shallow} \
    ! -type f ! -type d 2>/dev/null)" ]
}

g() {
  env -i PATH="$PATH" LC_ALL=C HOME="$scratch" GIT_CONFIG_NOSYSTEM=1 GIT_ATTR_NOSYSTEM=1 \
    GIT_NO_REPLACE_OBJECTS=1 git -C "$dir" --git-dir="$own" --work-tree="$dir" "$@"
}
# Reading a setting runs nothing. This sees the person's global ones too.
setting() { git --git-dir="$gitdir" config "$@" 2>/dev/null; }

# open_part DIR: makes the scratch git dir. Leaves gitdir empty for a plain folder.
open_part() {
  local name value shared ignores=${XDG_CONFIG_HOME:-~/.config}/git/ignore
  dir=$1 work=$(mktemp -d "$scratch/XXXXXXXX") head= branch= format=sha1
  shared=$work/git own=$work/git
  mkdir -p "$shared"/{objects/info,info,worktrees/own}
  printf '%s\n' '[core]' repositoryFormatVersion=1 bare=false hooksPath=/dev/null safecrlf=false \
    untrackedCache=false commitGraph=false multiPackIndex=false protectNTFS=false \
    bigFileThreshold=16m looseCompression=1 '[pack]' useBitmaps=false \
    '[user]' name=Symphony email=symphony@localhost >"$shared/config"
  echo '* -working-tree-encoding' >"$shared/info/attributes"
  if ! locate "$dir"; then
    gitdir= common=
    mkdir "$shared/refs"
    echo 'ref: refs/heads/none' >"$own/HEAD"
    return
  fi
  while read -r name value; do
    case $name:$value in
      core.excludesfile:*) ignores=${value/#\~\//~/} ;;
      *[!a-zA-Z0-9.:]*) ;;
      extensions.objectformat:*) format=$value; printf '[extensions]\nobjectformat=%s\n' "$value" ;;
      *) printf '[%s]\n%s=%s\n' "${name%.*}" "${name#*.}" "${value:-true}" ;;
    esac
  done >>"$shared/config" < <(setting --get-regexp \
    '^(extensions\.(objectformat|refstorage)|core\.(autocrlf|eol|filemode|symlinks|ignorecase|precomposeunicode|excludesfile))$')
  for name in "$ignores" "$common/info/exclude"; do
    if [ -f "$name" ] && { [ "$name" = "$ignores" ] || { is_file "$name" && [ ! -L "${name%/*}" ]; }; }
    then cat "$name"; echo; fi
  done >"$shared/info/exclude"
  ln -s "$common/objects" "$work/borrowed"
  echo ../../borrowed >"$shared/objects/info/alternates"
  ln -s "$common"/{refs,packed-refs,reftable,logs,shallow} "$shared"
  if [ "$gitdir" != "$common" ]; then
    own=$shared/worktrees/own
    echo ../.. >"$own/commondir"
    ln -s "$gitdir"/{logs,reftable} "$own"
  fi
  # The index keeps its time, by which git knows which entries to distrust.
  for name in "$gitdir"/{HEAD,index,sharedindex.*}; do
    [ ! -f "$name" ] || cp -p "$name" "$own"
  done
  head=$(g rev-parse -q --verify 'HEAD^{commit}') || [ $? = 1 ]
  branch=$(g symbolic-ref -q HEAD) || true
}

is_linked() { [ "$gitdir" != "$common" ]; }
reflog() { [ -z "$head" ] || g log -g --date=unix --format="$1" HEAD --; }
is_commit() { [ -n "$1" ] && g cat-file -e "$1^{commit}" 2>/dev/null; }
# The commits that were made in this part, and not fetched.
made_here() {
  reflog '%H %gs' | awk '/^[^ ]* (commit|cherry-pick|revert|am)[ :]/ || /: Merge made by/ ||
    /^[^ ]* (rebase|pull)[^:]*\((pick|reword|edit|squash|fixup|continue)\):/ { print $1 }'
}

# Writes "ID REF" lines to $work/branches and "ID MESSAGE" lines, newest first, to $work/stashes.
# Worktrees share these, so one owns only those of the branches that it has been on.
list_branches() {
  g for-each-ref --sort=-committerdate --format='%(objectname) %(refname)' refs/heads >"$work/branches"
  if is_commit refs/stash; then
    g log -g --format='%H %gs' refs/stash -- >"$work/stashes"
    [ -s "$work/stashes" ] || g log -1 --format='%H %s' refs/stash -- >"$work/stashes"
  else : >"$work/stashes"; fi
  is_linked || return 0
  { echo "${branch#refs/heads/}"; [ -n "$branch" ] || echo '(no'
    reflog %gs | awk '/^checkout: moving from / { print $4; print $6 }'; } >"$work/visited"
  awk 'NR == FNR { been[$0]; next } substr($2, 12) in been' "$work"/{visited,branches} >"$work/kept"
  mv "$work/kept" "$work/branches"
  awk 'NR == FNR { been[$0]; next } { name = $2 == "WIP" ? $4 : $3; sub(/:$/, "", name) }
    name in been' "$work"/{visited,stashes} >"$work/kept"
  mv "$work/kept" "$work/stashes"
}

# Compares the folder with the index, and lists paths, each ending in NUL, in $work/present (new or
# perhaps changed), $work/gone and $work/nested.
survey() {
  local path state
  g ls-files -s -v >"$work/entries"
  if grep -q '^[a-zS]' "$work/entries"; then
    # These marks hide edits. Only a file that is marked and absent is left out on purpose.
    grep '^[a-zS]' "$work/entries" | cut -f2- >"$work/marked"
    g update-index --no-assume-unchanged --stdin <"$work/marked"
    g update-index --no-skip-worktree --stdin <"$work/marked"
    g ls-files -d | awk -F '\t' 'NR == FNR { if (/^[sS]/) sparse[$2]; next } $0 in sparse' \
      "$work/entries" - >"$work/marked"
    g update-index --skip-worktree --stdin <"$work/marked"
  fi
  g diff-files -z --name-status --ignore-submodules=all >"$work/differing"
  g ls-files -z -o ${gitdir:+--exclude-standard} >"$work/others" 2>"$work/warnings"
  {
    while IFS= read -r -d '' state && IFS= read -r -d '' path; do
      if [ "$state" != D ] && { [ -L "$dir/$path" ] || [ -f "$dir/$path" ]; } &&
        { [ "$state" != U ] || is_real "$(dirname "$dir/$path")"; }
      then printf '%s\0' "$path"; else printf '%s\0' "$path" >&3; fi
    done <"$work/differing"
    while IFS= read -r -d '' path; do
      case $path in */) printf '%s\0' "${path%/}" >&4 ;; *) printf '%s\0' "$path" ;; esac
    done <"$work/others"
    while IFS= read -r path; do
      # Undoes git's quoting, whose escapes are printf's.
      case $path in \"*) path=${path:1:${#path}-2}; printf -v path -- "${path//%/%%}" ;; esac
      if is_real "$dir/$path"; then printf '%s\0' "$path" >&4
      elif exists "$dir/$path" && is_real "$(dirname "$dir/$path")"; then printf '%s\0' "$path"; fi
    done < <(grep '^. 160000' "$work/entries" | cut -f2- | uniq)
  } >"$work/present" 3>"$work/gone" 4>"$work/nested"
}

# Makes our index match the folder. A file that cannot be read counts as gone.
take_in_changes() {
  local path
  [ -s "$work/present" ] || [ -s "$work/gone" ] || return 0
  while IFS= read -r -d '' path; do
    if [ -r "$dir/$path" ] || [ -L "$dir/$path" ]; then printf '%s\0' "$path"
    else printf '%s\0' "$path" >&3; fi
  done <"$work/present" >"$work/readable" 3>>"$work/gone"
  g update-index -z --force-remove --stdin <"$work/gone"
  g update-index -z --add --remove --replace "$@" --stdin <"$work/readable"
}

# walk VISIT [PREFIX DEPTH]: calls VISIT in every part, outer ones first, with `prefix` set.
walk() (
  prefix=${2:-} depth=${3:-0}
  [ "$depth" -le 20 ] || fail "$top has repositories nested over 20 deep."
  open_part "$top${prefix:+/}${prefix%/}"
  [ -n "$prefix" ] || top_gitdir=${gitdir:-$top}
  survey
  "$1"
  while IFS= read -r -d '' path; do
    walk "$1" "$prefix$path/" $((depth + 1)) </dev/null
  done <"$work/nested"
)

# The remote that the present branch is pushed to.
push_remote() {
  local name=${branch#refs/heads/} key remote
  for key in "branch.$name.pushRemote" remote.pushDefault "branch.$name.remote"; do
    if remote=$(setting "$key") && [ "$remote" != . ]; then echo "$remote"; return; fi
  done
  if setting remote.origin.url >/dev/null; then echo origin
  else remotes | awk 'NR == 1 { print $1 }'; fi
}
# "NAME URL" lines.
remotes() {
  { setting --get-regexp '^remote\..*\.url$' || true; } |
    sed -E 's/^remote\.([^ ]*)\.url /\1 /' | without_logins
}
