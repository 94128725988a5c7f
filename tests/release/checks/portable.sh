#!/usr/bin/env bash
# The tarball: from an awkward folder, beside broken libraries, and with a module and an engine built against it.
# The wheel, with the tests of the Python package. It needs micromamba.
scripts/setup build
unpack_portable
tree=$outside/tree

mkdir "$outside/a folder" "$outside/broken"
cp -a "$tree" "$outside/a folder"
first_jobs "$outside/a folder/tree/bin/weir"

# Each library that it might look for, but those that the shell's own tools need.
for name in "$tree"/lib/weir/bundled/* libstdc++.so.6 libweir.so.0 libfmt.so.12 libm.so.6 libdl.so.2 libpthread.so.0; do
  name=$(basename "$name")
  echo broken | tee "$outside/broken/$name" >"$outside/broken/${name%.weir}"
done
LD_LIBRARY_PATH=$outside/broken first_jobs "$tree/bin/weir"

for library in "$tree"/lib/weir/bundled/*; do
  [[ $(ldd "$tree/bin/weir" "$tree/lib/weir/weir-supervisor") == *"bundled/$(basename "$library") "* ]] ||
    fail "$library is not the one that is loaded"
done
! grep -rlF -e "$source" -e "$(realpath "$source")" "$tree" || fail "those files name the place of the build"
[[ -s $tree/share/doc/weir/third-party/libfuse3/LGPL2.txt ]] || fail "a notice is missing"

mkdir "$outside/module"
cat >"$outside/module/CMakeLists.txt" <<END
cmake_minimum_required(VERSION 3.16)
project(outside LANGUAGES CXX)
find_package(weir REQUIRED)
weir_add_module(witness INLINE $source/tests/e2e/programs/witness.cc)
END
for project in "$outside/module" "$tree/share/doc/weir/examples/engine"; do
  cmake -G Ninja -S "$project" -B "$outside/$(basename "$project")-build" -DCMAKE_PREFIX_PATH="$tree" \
    -DCMAKE_DISABLE_FIND_PACKAGE_tl-expected=ON --no-warn-unused-cli
  cmake --build "$outside/$(basename "$project")-build"
done
timeout 60 "$outside/engine-build/engine" stacks/disk.yaml
cat >"$outside/witness.yaml" <<END
mount: fs::$outside/module
modules: [{type: witness, log: $outside/log}, {type: passthrough}]
END
export WEIR_MODULE_PATH=$outside/module-build
size=$(timeout 60 "$tree/bin/weir" run --strict --stack "$outside/witness.yaml" -- stat -c %s "$outside/module/answered")
[[ $size == 4242 ]] || fail "the module did not answer"

# The wheel was built with the newest Python's headers.
scripts/setup test
/usr/bin/python3 -m venv "$outside/wheel"
"$outside/wheel/bin/pip" install --quiet --no-index "$outside"/*.whl
WEIR_TEST_PACKAGE=$(echo "$outside"/wheel/lib/python3*/site-packages) /usr/bin/python3 -B -m pytest --prefix="$tree" \
  tests/e2e/test_python*.py
