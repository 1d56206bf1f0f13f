# shellcheck shell=bash disable=SC2154 # scripts/setup.sh sets the variables
# What a GPU host with no network lacks, in one folder that travels with the source.

bundle=$root/.gpu-bundle
# Some hosts take no more than 64 MiB, source and bundle together. A little is left for edits.
most_travelling_bytes=$((62 << 20))

copy_library() {
  local library soname
  library=$(gcc -print-file-name="lib$1.so")
  soname=$(objdump -p "$library" | awk '$1 == "SONAME" { print $2 }')
  cp -L "$library" "$bundle/lib/$soname"
  # A linker script rather than a link, which not every way of copying keeps.
  echo "INPUT($soname)" >"$bundle/lib/lib$1.so"
  # The C library's own parts must be the host's.
  ldd "$library" | awk '$3 ~ /^\// && $1 !~ /^lib(c|m|dl|rt|pthread|resolv|anl)\.so/ { print $3 }' |
    xargs -r cp -L -t "$bundle/lib"
}

make_bundle() {
  install_build_tools libcriterion-dev
  install_wheels peers
  rm -rf "$bundle"
  mkdir -p "$bundle/include" "$bundle/lib"
  cp -rp /usr/include/{criterion,jansson.h,jansson_config.h,xxhash.h} "$bundle/include"
  copy_library criterion
  copy_library jansson
  # The last two serve Python 3.10.
  quietly "$cache/peers/bin/pip" install --no-compile --target "$bundle/python" \
    "$(grep ^pytest= "$root/scripts/requirements/peers.txt")" exceptiongroup 'tomli<2.1'
  local taken
  # As an archive would have them, with a block for each file's name.
  taken=$(tar -C "$root" --exclude={./.git,./build,'.*_cache',__pycache__} -c . | wc -c)
  "$cache/peers/bin/python" "$root/scripts/gpu/real_table.py" "$bundle/table.safetensors" \
    --most-bytes $((most_travelling_bytes - taken))
  say "wrote $bundle, $(du -sm "$bundle" | cut -f1) MiB"
}
