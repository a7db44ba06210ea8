# Packs a workspace into a snapshot, which docs/saved-work.md describes. Prints "1" if anything in
# it is unpublished, else "0", and then the snapshot's path. A `whole` snapshot needs no remote,
# and is not made if all is published. A `thin` one leaves out what the remote can supply.
kind=$1 base=$2

ids() { cut -d ' ' -f 1 "$@"; }
negated() { sed 's/^/^/' "$@"; }
# except FILE: the lines of stdin that FILE does not have.
except() { awk 'FILENAME != "-" { known[$0]; next } !($0 in known)' "$1" -; }
add_files() {
  local path
  while IFS= read -r -d '' path; do printf './%s\0' "$prefix$path"; done >>"$scratch/files"
}
is_on_disk() { [ -L "$dir/$1" ] || [ -f "$dir/$1" ]; }

# What git does not list: folders that are empty or have a mode of their own, a repository in a
# tracked folder, and a .git too damaged to open, which may still hold the only copy of a commit.
find_the_rest() {
  local path nested=()
  while IFS= read -r -d '' path; do
    nested+=(-o -path "./$(printf '%s/' "$path" | sed 's/[][*?\\]/\\&/g')*")
  done <"$work/nested"
  (cd "$dir" && find . \( -path ./.git ${nested[@]+"${nested[@]}"} \) -prune -o \
    -name .git -prune -print0 -o ! -name . -type d \( -empty -o ! -perm 755 ! -perm 775 \) -print0 \
    2>/dev/null || true) >"$work/found"
  if [ -n "$gitdir" ]; then
    { g check-ignore -z -v -n --no-index --stdin <"$work/found" || [ $? = 1 ]; } |
      while IFS= read -r -d '' _ && IFS= read -r -d '' _ && IFS= read -r -d '' rule &&
        IFS= read -r -d '' path; do
        case $rule in '' | '!'*) printf '%s\0' "$path" ;; esac
      done >"$work/rest"
  else
    { cat "$work/found"; ! exists "$dir/.git" || printf './.git\0'; } >"$work/rest"
  fi
  while IFS= read -r -d '' path; do
    if [ "${path##*/}" != .git ]; then printf '%s\0' "${path#./}"
    elif [ "$path" != ./.git ] && (locate "$dir${path:1:${#path}-6}"); then
      printf '%s\0' "${path:2:${#path}-7}" >>"$work/nested"
    else
      : >"$scratch/unpublished"
      (cd "$dir" && find "$path" \( -name config -o -name config.worktree -o -name hooks \
        -o -name logs -o -name FETCH_HEAD \) ! -path '*/refs/*' -prune -o ! -type s -print0)
    fi
  done <"$work/rest" | add_files
}

# Writes the commits that the remote has to $work/published, and our tags to $out/tags. A tag is
# the remote's if it came with the clone: packed, and older than the clone.
list_published() {
  local born id date name
  born=$(reflog %gd | tail -n 1 | tr -cd 0-9)
  [ -s "$out/remotes" ] || born=0
  { [ ! -s "$out/remotes" ] || {
      g for-each-ref --format='%(objectname)' refs/remotes
      [ ! -f "$common/shallow" ] || cat "$common/shallow"; }
    g for-each-ref --format='%(objectname) %(creatordate:unix) %(refname)' refs/tags refs/notes |
      while read -r id date name; do
        if [ -n "$name" ] && [ "$date" -lt "${born:-0}" ] && [ ! -f "$common/$name" ]; then echo "$id"
        elif ! is_linked; then echo "$id ${name:-$date}" >&3; fi
      done
  } >"$work/published" 3>"$out/tags"
}

# Saves the index as a commit on HEAD, with its conflicts beside it, and a merge or rebase under way.
save_index() {
  local name tree
  g ls-files -u >"$out/conflicts"
  cp -p "$own/index" "$work/index" 2>/dev/null || true
  cut -f 2- "$out/conflicts" | g update-index --force-remove --stdin
  tree=$(g write-tree --missing-ok) staged=$head
  if [ "$tree" != "$(g rev-parse "${head:-$empty}^{tree}")" ]; then
    staged=$(g commit-tree -m Staged ${head:+-p "$head"} "$tree")
  fi
  [ ! -f "$work/index" ] || mv "$work/index" "$own/index"
  echo "$staged" >"$out/staged"
  mkdir "$out/state"
  for name in $UNDER_WAY; do
    if [ -e "$gitdir/$name" ] && [ -z "$(find "$gitdir/$name" ! -type f ! -type d)" ]; then
      cp -R "$gitdir/$name" "$out/state"
    fi
  done
}

pack_thin() {
  local origin
  { cat "$work/tips" "$work/extras"; negated "$work/published"; } |
    g pack-objects -q --revs --missing=allow-any --delta-base-offset --stdout >"$out/pack"
  { sed -n 's/^-//p' "$work/range"
    [ -z "$head" ] || echo "$head" | except "$work/new"; } | sort -u >"$out/needs"
  { ids "$out/branches"; [ -n "$prefix" ] || ! is_commit "$base" || echo "$base"; } |
    except "$work/new" | except "$out/needs" | sort -u >"$out/wants"
  # A shallow clone must be fetched back to where this one ended, for merges to work.
  if [ -s "$common/shallow" ] && [ -n "$head" ]; then
    g log --max-parents=0 --format=%ct "$head" -- | sort -n | sed -n 1p >"$out/since"
  fi
  # A checkout need not give the bytes or the mode that a new or changed file has here.
  origin=$({ echo "$head"; negated "$work/published"; } |
    g rev-list --first-parent --parents --stdin | awk 'END { print $2 }')
  echo "${origin:-$head}" >"$out/origin"
  add_files <"$work/present"
  g diff-index -z --cached --name-only --diff-filter=AMT --ignore-submodules=all "${origin:-$head}" |
    tracked_on_disk | add_files
}

# Keeps the issue's own history, pushed or not, and is shallow below that.
pack_whole() {
  if [ -z "$prefix" ] && is_commit "$base" && ! grep -qx "$base" "$work/new"; then
    { echo "$head"; negated <<<"$base"; } | sed '/^$/d' | g rev-list --stdin
  fi | cat - "$work/new" | sort -u >"$work/kept"
  { [ ! -s "$work/kept" ] || g rev-list --no-walk --parents --stdin <"$work/kept" | tr ' ' '\n'
    cat "$work/tips"; } | sed '/^$/d' | except "$work/kept" | sort -u >"$out/shallow"
  cat "$work/kept" "$out/shallow" "$work/extras" >"$work/roots"
  { [ ! -s "$work/roots" ] ||
    g rev-list --objects --no-walk --missing=allow-any --stdin <"$work/roots"; } |
    g pack-objects -q --delta-base-offset --stdout >"$out/pack"
  [ ! -f "$common/shallow" ] || grep -Fxf "$common/shallow" "$work/kept" >>"$out/shallow" || true
  add_files <"$work/present"
  g ls-files -z | tracked_on_disk | add_files
}

# Filters paths, leaving out any that is missing or lies behind a link.
tracked_on_disk() {
  local path parent checked=/ verdict=
  while IFS= read -r -d '' path; do
    parent=$dir/$path parent=${parent%/*}
    if [ "$parent" != "$checked" ]; then
      checked=$parent verdict=
      if cd -P "$parent" 2>/dev/null && [ "$PWD" = "$parent" ]; then verdict=real; fi
      cd /
    fi
    if [ -n "$verdict" ] && is_on_disk "$path"; then printf '%s\0' "$path"; fi
  done
}

is_dirty() {
  take_in_changes --info-only
  ! g diff-index --cached --quiet --ignore-submodules=all "${head:-$empty}"
}

pack_repository() {
  local empty staged is_thin=
  out=$(printf '%s/snapshot/parts/%06d' "$scratch" "$(ls "$scratch/snapshot/parts" | wc -l)")
  mkdir "$out"
  empty=$(g hash-object -t tree /dev/null)
  printf '%s\0' "$prefix" "$format" "$head" "$branch" >"$out/about"
  remotes >"$out/remotes"
  list_branches
  list_published
  save_index
  cp "$work"/{branches,stashes,gone} "$out"
  made_here >"$out/made"
  g for-each-ref --format='%(objectname) %(refname)' refs/remotes | awk '
    FILENAME != "-" { ours[substr($2, 12)]; next }
    { name = $2; sub("^refs/remotes/[^/]*/", "", name) } name in ours' "$out/branches" - >"$out/tracking"
  { echo "$head"; echo "$staged"; ids "$out"/{branches,stashes,tags}
    cat "$out"/state/*_HEAD "$out"/state/rebase-*/{onto,orig-head,autostash} 2>/dev/null || true
  } | sed -n 's/^[0-9a-f]\{40,64\}$/&^{commit}/p' | g cat-file --batch-check='%(objectname)' 2>/dev/null |
    sed '/ /d' | sort -u >"$work/tips"
  { ids "$out/tags"; awk '$1 != 160000 { print $2 }' "$out/conflicts"; } >"$work/extras"
  { cat "$work/tips"; negated "$work/published"; } >"$work/query"
  if [ -s "$work/tips" ]; then g rev-list --boundary --stdin <"$work/query"; fi >"$work/range"
  sed '/^-/d' "$work/range" >"$work/new"

  # A nested clone of a local path may have nothing to fetch from on another machine.
  if [ "$kind" = thin ] && [ -s "$work/published" ] && [ -n "$head" ]; then
    [ -n "$prefix" ] && grep -qE ' (file:|[^:]*(/|$))' "$out/remotes" || is_thin=1
  fi
  if [ "$kind" = thin ] || [ -e "$scratch/unpublished" ]; then
    if [ -n "$is_thin" ]; then pack_thin; else pack_whole; fi
  fi
  # A worktree's base repository outlives it, with its other branches.
  if is_linked && [ "$kind" = whole ] && ! is_within "$common" "$top"; then
    g for-each-ref --format='%(objectname) %(refname)' refs/heads |
      awk -v ours="$branch" '$2 != ours { print "^" $1 }' >>"$work/query"
  fi
  if [ -s "$out/conflicts" ] || is_dirty ||
    { [ -s "$work/tips" ] && [ -n "$(g rev-list -1 --stdin <"$work/query")" ]; }; then
    : >"$scratch/unpublished"
  fi
}

pack_part() {
  local path
  if grep -q 'could not open directory' "$work/warnings"; then fail "$(cat "$work/warnings")"; fi
  while IFS= read -r -d '' path; do
    [ -r "$dir/$path" ] || [ -L "$dir/$path" ] || fail "$prefix$path cannot be read."
  done <"$work/present"
  find_the_rest
  if [ -n "$gitdir" ]; then pack_repository; return; fi
  add_files <"$work/present"
  [ ! -s "$work/present" ] || : >"$scratch/unpublished"
}

pack_all() {
  rm -rf "$scratch/snapshot"
  mkdir -p "$scratch/snapshot/parts"
  : >"$scratch/files"
  walk pack_part
}

make_scratch
# Left by a process that was killed.
find "$scratches" -maxdepth 1 -name '.scratch.*' -mtime +1 -exec rm -rf {} + 2>/dev/null || true
pipe=$(find "$top" -type p \( -name .gitignore -o -name .gitattributes -o -name HEAD \) 2>/dev/null) || true
[ -z "$pipe" ] || fail "$pipe is a pipe, on which git would wait for ever. Remove it."
pack_all
if [ "$kind" = whole ]; then
  # The first pass only looked, which is all that most workspaces need.
  [ -e "$scratch/unpublished" ] || exit 0
  pack_all
fi
sort -zu "$scratch/files" >"$scratch/sorted"
tar -czf "$scratch/snapshot/files.tar.gz" -C "$top" --null --no-recursion -T "$scratch/sorted"
(umask 077 && tar -cf "$scratch/snapshot.tar" -C "$scratch/snapshot" parts files.tar.gz)
mv "$scratch/snapshot.tar" "$scratch.tar"
if [ -e "$scratch/unpublished" ]; then printf 1; else printf 0; fi
printf %s "$scratch.tar"
