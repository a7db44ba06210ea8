# Lays a snapshot over a folder that is empty, or that `after_create` has just made. No agent has
# been there, so its repositories' configs serve for fetching. The snapshot is still untrusted.
#
# The `existing` pass does the clones that are already there, and may have our secrets. The
# `rest` pass does the others, whose URLs came from the snapshot, and then the files.
# Exit status 3 means that the remote answered, but no longer has a commit that the work stands on.
pass=$1 snapshot=$2 lenient=$3
LACKING=3
export GIT_TERMINAL_PROMPT=0 GIT_ALLOW_PROTOCOL=file:git:http:https:ssh

r() {
  git -C "$dir" --git-dir="$gitdir" --work-tree="$dir" -c core.hooksPath=/dev/null \
    -c core.fsmonitor=false -c submodule.recurse=false -c gc.auto=0 -c maintenance.auto=false \
    -c core.logAllRefUpdates=true ${filters[@]+"${filters[@]}"} "$@"
}
is_id() { case $1 in '' | *[!0-9a-f]*) return 1 ;; esac; }
has() { is_id "$1" && r cat-file -e "$1" 2>/dev/null; }
lacking() {
  local id
  [ ! -f "$1" ] || while read -r id; do ! is_id "$id" || has "$id" || echo "$id"; done <"$1"
}
fetch() { r fetch -q --no-tags --no-recurse-submodules "$@" </dev/null; }
is_shallow() { [ -s "$common/shallow" ]; }

# Makes a folder below the top, replacing any file or link on the way.
make_folder() {
  local rest=$1 name
  dir=$top
  while [ -n "$rest" ]; do
    name=${rest%%/*} rest=${rest#*/}
    case $name in '' | . | .. | .[Gg][Ii][Tt]) fail 'The snapshot names a folder outside the workspace.' ;; esac
    dir=$dir/$name
    [ -d "$dir" ] && [ ! -L "$dir" ] || { rm -f "$dir"; mkdir "$dir"; }
  done
}

# A filter of the repository's own may be a script in the carried files. Global ones and LFS run.
disarm_filters() {
  local name
  filters=()
  while IFS= read -r name; do
    filters+=(-c "${name%.*}.smudge=" -c "${name%.*}.clean=" -c "${name%.*}.process="
      -c "${name%.*}.required=false")
  done < <(r config --local --includes --name-only --get-regexp '^filter\.' |
    grep -v '^filter\.lfs\.')
}

# Sets prefix, format, head, branch and dir for the part in $in.
read_about() {
  { IFS= read -r -d '' prefix; IFS= read -r -d '' format; read -r -d '' head; read -r -d '' branch
  } <"$in/about"
  dir=$top/$prefix dir=${dir%/} filters=()
}

add_remotes() {
  local name url
  while read -r name url; do r remote add -- "$name" "$url" 2>/dev/null || true; done <"$in/remotes"
}

fetch_history() {
  local remote id reached= depth= missing since=
  missing=$(lacking "$in/needs"; lacking "$in/wants")
  [ -n "$missing" ] || return 0
  [ ! -f "$in/since" ] || since=$(tr -cd 0-9 <"$in/since")
  if [ -n "$since" ] && { is_shallow || [ -z "$fresh" ]; }; then depth="--shallow-since=$since +0000"
  elif is_shallow; then depth=--unshallow; fi
  for remote in $(r remote); do
    # With the clone's own tip, so that its history joins ours.
    if fetch ${depth:+"$depth"} -- "$remote" $missing $fresh 2>/dev/null; then return; fi
  done
  for remote in $(r remote); do
    depth=; ! is_shallow || depth=--unshallow
    fetch $depth -- "$remote" "+refs/heads/*:refs/remotes/$remote/*" || continue
    reached=1
    for id in $(lacking "$in/needs"; lacking "$in/wants"); do fetch -- "$remote" "$id" 2>/dev/null || true; done
  done
  [ -n "$(lacking "$in/needs")" ] || return 0
  [ -n "$reached" ] || [ -n "$lenient" ] || [ -z "$(r remote)" ] || fail 'Cannot fetch from the remote.'
  return $LACKING
}

set_refs() {
  local id name message
  while read -r id name; do
    case $name in refs/*) ;; *) continue ;; esac
    has "$id" || continue
    # What the remote now says stands, and so do the branches of a worktree's neighbours.
    if r show-ref -q --verify "$name" && [ "$name" != "$branch" ]; then
      case $name in refs/heads/*) ! is_linked || continue ;; *) continue ;; esac
    fi
    r update-ref -m 'branch: carried' "$name" "$id"
  done < <(cat "$in"/{branches,tags,tracking})
  while read -r id message; do
    r rev-list -g refs/stash -- 2>/dev/null | grep -x "$id" >/dev/null ||
      ! has "$id" || r update-ref --create-reflog -m "${message:-Stash}" refs/stash "$id"
  done < <(sed '1!G;h;$!d' "$in/stashes")
  # The reflog tells our commits from upstream's, and a worktree's branches from its neighbours'.
  while read -r id; do
    ! has "$id" || r update-ref --no-deref -m 'commit: carried' HEAD "$id"
  done <"$in/made"
  if is_linked; then
    while read -r id name; do
      r symbolic-ref -m "checkout: moving from - to ${name#refs/heads/}" -- HEAD "$name"
    done <"$in/branches"
  fi
  if [ -n "$branch" ]; then r symbolic-ref -m 'checkout: carried' -- HEAD "$branch"
  else r update-ref --no-deref -m 'checkout: carried' -- HEAD "$head"; fi
}

unpack_repository() {
  local name id path staged fresh= checkout=-u
  read_about
  if is_real "$dir" && locate "$dir"; then
    [ -n "$prefix" ] || top_gitdir=$gitdir
    if [ -n "$(r remote)" ]; then name=existing; else name=rest; fi
    [ "$pass" = $name ] || return 0
    fresh=$(r rev-parse -q --verify 'HEAD^{commit}') || true
  else
    [ "$pass" = rest ] || return 0
    make_folder "${prefix:+${prefix%/}/}"
    rm -f "$dir/.git"
    git init -q --object-format="$format" "$dir"
    locate "$dir"
    [ -f "$in/needs" ] || checkout=
  fi
  disarm_filters
  # A remote that the snapshot adds is not to be tried with our secrets at hand.
  [ "$pass" = existing ] || add_remotes
  if fetch_history; then :
  elif [ -n "$lenient" ]; then
    rm -rf "$dir/.git"
    echo "${prefix:-.}"
    return
  else fail "The remote no longer has commit $(lacking "$in/needs" | sed -n 1p)." $LACKING; fi

  if [ -f "$in/shallow" ]; then lacking "$in/shallow" >"$scratch/cut"; else : >"$scratch/cut"; fi
  [ "$(wc -c <"$in/pack")" -le 44 ] || r index-pack --stdin <"$in/pack" >/dev/null
  while read -r id; do
    if r cat-file commit "$id" | sed '/^$/,$d' | grep '^parent ' >/dev/null; then echo "$id" >>"$common/shallow"; fi
  done <"$scratch/cut"
  if [ "$pass" = existing ] && [ -f "$in/needs" ] && [ -n "$fresh" ] && is_shallow &&
    ! r merge-base "$fresh" "$head" >/dev/null; then fetch --unshallow 2>/dev/null || true; fi
  add_remotes
  set_refs
  staged=$(cat "$in/staged")
  is_id "$staged" || staged=$(r hash-object -t tree /dev/null)
  r read-tree --reset $checkout "$staged"
  r update-index --index-info <"$in/conflicts"
  while IFS= read -r -d '' path; do
    path=$dir/$path
    is_real "${path%/*}" && { [ -L "$path" ] || [ -f "$path" ]; } || continue
    rm -f "$path"
    while path=${path%/*} && [ "$path" != "$dir" ] && rmdir "$path" 2>/dev/null; do :; done
  done <"$in/gone"
  for name in $UNDER_WAY; do [ ! -e "$in/state/$name" ] || cp -R "$in/state/$name" "$gitdir"; done
}

# The index has the sizes of the files as they were checked out, which our own bytes may not match.
refresh_index() {
  read_about
  is_real "$dir" && locate "$dir" && [ -f "$gitdir/index" ] || return 0
  disarm_filters
  r diff-files --ignore-submodules=all --diff-filter=M -0 |
    sed -E 's/^:([0-7]*) [0-7]* ([0-9a-f]*) [0-9a-f]* M/\1 \2/' >"$scratch/stale"
  r update-index --index-info <"$scratch/stale"
  r update-index -q --unmerged --ignore-submodules --refresh >/dev/null || true
}

# overlay FROM TO: moves files into place, replacing links and never following one.
overlay() {
  local source target
  for source in "$1"/*; do
    target=$2/${source##*/}
    # The remains of a damaged repository go beside the new one.
    if [ "$target" -ef "$2/.git" ]; then
      [ -d "$source" ] || continue
      target=$target.carried
    fi
    if [ -d "$source" ] && [ ! -L "$source" ]; then
      if [ -d "$target" ] && [ ! -L "$target" ]; then
        chmod u+rwx "$source"
        overlay "$source" "$target"
      else
        rm -f "$target"
        if [ -w "$source" ]; then mv "$source" "$target"
        else chmod u+w "$source"; mv "$source" "$target"; chmod u-w "$target"; fi
      fi
    else
      if [ -d "$target" ]; then rm -rf "$target"; fi
      mv -f "$source" "$target"
    fi
  done
}

make_scratch
mkdir "$scratch/snapshot" "$scratch/files"
tar -xf "$snapshot" --no-same-owner -C "$scratch/snapshot"
shopt -s nullglob dotglob
for in in "$scratch"/snapshot/parts/*; do unpack_repository; done
[ "$pass" = rest ] || exit 0
tar -xzpf "$scratch/snapshot/files.tar.gz" --no-same-owner -C "$scratch/files"
overlay "$scratch/files" "$top"
for in in "$scratch"/snapshot/parts/*; do refresh_index; done
