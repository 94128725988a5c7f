# Black-box tests of the installed product: one ctest test for each test_*.py.

set(WEIR_TEST_PYTHON /usr/bin/python3 CACHE FILEPATH "The Python that has pytest and pytest-timeout")

add_subdirectory(programs)

# A link to the installed tree, which is in a temporary directory because other users must be able to read it.
set(prefix ${CMAKE_CURRENT_BINARY_DIR}/prefix)
foreach(action install remove)
  add_test(NAME e2e.${action}_prefix
           COMMAND ${CMAKE_COMMAND} -DACTION=${action} -DBUILD=${PROJECT_BINARY_DIR} -DLINK=${prefix}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/prefix.cmake)
endforeach()
set_tests_properties(e2e.install_prefix PROPERTIES FIXTURES_SETUP weir_prefix LABELS e2e)
set_tests_properties(e2e.remove_prefix PROPERTIES FIXTURES_CLEANUP weir_prefix LABELS e2e)

file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS files)
  string(REGEX REPLACE "^.*/test_(.*)\\.py$" "e2e.\\1" name ${file})
  add_test(NAME ${name} COMMAND ${WEIR_TEST_PYTHON} -B -m pytest ${file} --build=${PROJECT_BINARY_DIR} --prefix=${prefix})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED weir_prefix LABELS e2e TIMEOUT 600)
endforeach()

# Some of them again, as on RHEL 8 and 9. Linux 4.18 has no seccomp notification.
function(test_as_on kernel selection)
  list(TRANSFORM ARGN REPLACE ".+" ${CMAKE_CURRENT_SOURCE_DIR}/test_\\0.py)
  add_test(NAME e2e.as_on_${kernel}
           COMMAND e2e_older_kernel ${kernel} ${WEIR_TEST_PYTHON} -B -m pytest ${ARGN} -k ${selection}
                   --build=${PROJECT_BINARY_DIR} --prefix=${prefix})
  set_tests_properties(e2e.as_on_${kernel} PROPERTIES FIXTURES_REQUIRED weir_prefix LABELS e2e TIMEOUT 600)
endfunction()
test_as_on(4.18 "not filter and not static_program and not gets_a_mount and not newer_calls" every_door fuse_backing
           run_mounts whole_file_system)
# There a copy's bytes are an estimate, and a signal may have a call counted twice. One test needs no filter above it.
test_as_on(5.14 "not copy_into_a_pipe and not send-0 and not never_fails_a_read and not only_the_branch" every_door
           seccomp)
