# One program for each file here: build/PRESET/bench/NAME. They run the build tree's own `weir`.
find_package(benchmark REQUIRED)

file(GLOB support CONFIGURE_DEPENDS support/*.cc)
add_library(weir_bench_support STATIC ${support})
weir_hosted(weir_bench_support)
target_include_directories(weir_bench_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(weir_bench_support PUBLIC weir_controller weir_runtime_control weir_guest_door PRIVATE benchmark::benchmark)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(bench_${name} ${source})
  weir_hosted(bench_${name})
  target_link_libraries(bench_${name} PRIVATE weir_bench_support weir_modules)
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(bench_${name} weir_command)
endforeach()

find_library(ROCKSDB_LIBRARY rocksdb REQUIRED)
target_link_libraries(bench_limiter PRIVATE ${ROCKSDB_LIBRARY})
target_link_libraries(bench_rocksdb PRIVATE ${ROCKSDB_LIBRARY})
target_link_libraries(bench_key_stores PRIVATE ${ROCKSDB_LIBRARY} lmdb)
foreach(name rocksdb queued file_stores key_stores key_threads full_store many_keys)
  target_link_libraries(bench_${name} PRIVATE weir)
endforeach()

target_compile_definitions(bench_python PRIVATE WEIR_SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/python_gets.py"
                                                WEIR_PYTHON="${WEIR_TEST_PYTHON}" WEIR_PACKAGE="${PROJECT_BINARY_DIR}/python")
if(TARGET weir_python)
  add_dependencies(bench_python weir_python)
endif()

add_executable(bench_static_copy support/static_copy.c)
target_link_options(bench_static_copy PRIVATE -static)
set_target_properties(bench_static_copy PROPERTIES OUTPUT_NAME static_copy WEIR_GUEST ON
                                                   RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(bench_interception PRIVATE aio uring)
add_dependencies(bench_interception bench_static_copy)

set(profile ${PROJECT_SOURCE_DIR}/labmods/profile)
weir_add_module(outside_profile INLINE outside/outside_profile.cc ${profile}/observe.cc ${profile}/rows.cc)
set_target_properties(outside_profile PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set_target_properties(outside_profile_inline_half PROPERTIES WEIR_GUEST ON)
add_dependencies(bench_profile outside_profile)
