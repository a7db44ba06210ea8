# Follows workspace/scripts/repository.sh. Prints a digest of the files in each part of a
# workspace, which neither a commit nor a branch changes.

print_files() {
  take_in_changes --info-only
  printf '%s\0' "$prefix"
  g ls-files -s | sed '/^160000/d' | g hash-object --stdin
}

make_scratch
walk print_files
