# Programs that the tests run under Weir. They stand for other people's programs, so no sanitizer is built into them.

foreach(name calls filtered hazards launch file_register)
  add_executable(e2e_${name} ${name}.cc)
  target_link_libraries(e2e_${name} PRIVATE Threads::Threads)
  # Or the compiler would turn one call into another, such as fprintf into fwrite.
  target_compile_options(e2e_${name} PRIVATE -fno-builtin -U_FORTIFY_SOURCE)
  set_target_properties(e2e_${name} PROPERTIES OUTPUT_NAME ${name})
endforeach()

foreach(name interrupted small_stack forking_reader sharing_readers)
  add_executable(e2e_${name} ${name}.c)
  target_link_libraries(e2e_${name} PRIVATE Threads::Threads)
  set_target_properties(e2e_${name} PROPERTIES OUTPUT_NAME ${name})
endforeach()
target_link_libraries(e2e_sharing_readers PRIVATE uring)

foreach(name bypass bypass-static)
  add_executable(e2e_${name} bypass.c)
  target_link_libraries(e2e_${name} PRIVATE uring aio Threads::Threads)
  set_target_properties(e2e_${name} PROPERTIES OUTPUT_NAME ${name} WEIR_GUEST ON
                                               RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/e2e-programs)
endforeach()
target_link_options(e2e_bypass-static PRIVATE -static)

# The tests give it the libweir of the tree that they test.
add_executable(e2e_native native.cc)
target_link_libraries(e2e_native PRIVATE weir Threads::Threads)
set_target_properties(e2e_native PROPERTIES OUTPUT_NAME native SKIP_BUILD_RPATH ON
                                            RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/e2e-programs)

add_library(e2e_early_reader MODULE early_reader.c)
set_target_properties(e2e_early_reader PROPERTIES OUTPUT_NAME early_reader)

set_target_properties(e2e_calls e2e_filtered e2e_hazards e2e_interrupted e2e_launch e2e_small_stack e2e_early_reader
                      e2e_forking_reader e2e_sharing_readers e2e_file_register PROPERTIES WEIR_GUEST ON
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/e2e-programs
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/e2e-programs)

foreach(name probe_module by_job urgent_first)
  add_library(${name} MODULE ${name}.cc)
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE weir_kit)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/e2e-programs)
endforeach()

weir_add_module(witness INLINE witness.cc)
target_compile_options(witness PRIVATE -O0)
set_target_properties(witness PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/e2e-programs)
set_target_properties(witness_inline_half PROPERTIES WEIR_GUEST ON)

# The tests build these themselves, in several ways. This target gives clang-tidy their compile commands.
add_library(e2e_built_by_tests OBJECT EXCLUDE_FROM_ALL reader.c ../outside/tagger.c ../outside/old_client.c
            ../outside/mirror.cc ../outside/layouts.cc ${PROJECT_SOURCE_DIR}/examples/engine/engine.c)
target_include_directories(e2e_built_by_tests PRIVATE ${PROJECT_SOURCE_DIR}/include)

foreach(name store_client key_register)
  add_executable(e2e_${name} ${name}.cc)
  target_link_libraries(e2e_${name} PRIVATE weir Threads::Threads)
  set_target_properties(e2e_${name} PROPERTIES OUTPUT_NAME ${name} SKIP_BUILD_RPATH ON
                                               RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/e2e-programs)
endforeach()

if(TARGET PkgConfig::fuse3)
  add_executable(e2e_over_quota over_quota.c)
  target_compile_definitions(e2e_over_quota PRIVATE FUSE_USE_VERSION=35)
  target_link_libraries(e2e_over_quota PRIVATE PkgConfig::fuse3)
  set_target_properties(e2e_over_quota PROPERTIES OUTPUT_NAME over_quota WEIR_GUEST ON
                                                  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/e2e-programs)
endif()

# A program's own ways: its signal handlers, its seccomp filter, its plug-ins and its C library.
find_library(SECCOMP_LIBRARY seccomp REQUIRED)
add_executable(e2e_stoppable stoppable.c)
add_executable(e2e_stoppable-static stoppable.c)
target_link_options(e2e_stoppable-static PRIVATE -static)
add_executable(e2e_hardened hardened.c)
target_link_libraries(e2e_hardened PRIVATE ${SECCOMP_LIBRARY})
add_executable(e2e_old_versions old_versions.c)
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_property(TARGET e2e_old_versions PROPERTY EXCLUDE_FROM_ALL ON)
endif()
add_library(e2e_newer_glibc MODULE newer_glibc.c)
add_library(e2e_bare_wrappers MODULE bare_wrappers.c)
add_library(e2e_plug_in MODULE plug_in.c)
add_executable(e2e_loading loading.c)
add_executable(e2e_waiting-static waiting.c)
target_link_options(e2e_waiting-static PRIVATE -static)
add_executable(e2e_older_kernel older_kernel.c)
target_link_libraries(e2e_older_kernel PRIVATE ${SECCOMP_LIBRARY})
add_executable(e2e_ticking-static ticking.c)
target_link_options(e2e_ticking-static PRIVATE -static)
foreach(name stoppable stoppable-static hardened old_versions newer_glibc bare_wrappers plug_in loading waiting-static
             older_kernel ticking-static)
  set_target_properties(e2e_${name} PROPERTIES OUTPUT_NAME ${name} WEIR_GUEST ON
                                               RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/e2e-programs
                                               LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/e2e-programs)
endforeach()

# One source for every door. The tests give the third the libweir of the tree that they test.
foreach(name file_calls file_calls-static file_calls-libweir)
  add_executable(e2e_${name} file_calls.c)
  target_include_directories(e2e_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  set_target_properties(e2e_${name} PROPERTIES OUTPUT_NAME ${name} SKIP_BUILD_RPATH ON
                                               RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/e2e-programs)
endforeach()
set_target_properties(e2e_file_calls e2e_file_calls-static PROPERTIES WEIR_GUEST ON)
target_link_options(e2e_file_calls-static PRIVATE -static)
target_compile_definitions(e2e_file_calls-libweir PRIVATE WITH_LIBWEIR)
target_link_libraries(e2e_file_calls-libweir PRIVATE weir)

add_executable(e2e_tree_calls-static tree_calls.c)
target_link_libraries(e2e_tree_calls-static PRIVATE uring aio)
target_link_options(e2e_tree_calls-static PRIVATE -static)
set_target_properties(e2e_tree_calls-static PROPERTIES OUTPUT_NAME tree_calls-static WEIR_GUEST ON
                                                       RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/e2e-programs)
