# The two ways in which Weir's own code is compiled: hosted and freestanding. Parsing the standard library and the kit
# would take over half of a build, so each way has them precompiled.

option(WEIR_UNITY "Compile some folders as one translation unit each" ON)

# Compiles the target's sources as one translation unit for each folder. Code off the data path spends most of its
# compile time on the same templates in every file. In such a folder, two files cannot have the same private name.
function(weir_unity target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${WEIR_UNITY} UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS ARGN)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

function(weir_precompile target)
  file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/${target}.cc CONTENT "")
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/${target}.cc)
  target_precompile_headers(${target} PRIVATE ${ARGN})
endfunction()

function(weir_reuse_precompiled target precompiled)
  # An executable would have -fPIE, with which the compiler does not take the header.
  target_compile_options(${target} PRIVATE -fPIC)
  if(NOT target STREQUAL precompiled)
    target_precompile_headers(${target} REUSE_FROM ${precompiled})
  endif()
endfunction()

# Makes the loader look for libraries in the directories of these before any LD_LIBRARY_PATH, which may lead to older
# ones. That takes an RPATH, not a RUNPATH. It also serves the libraries' own dependencies.
function(weir_pin_libraries target)
  # A sysroot's libraries, as conda's compilers have, are only for linking.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-sysroot OUTPUT_VARIABLE sysroot ERROR_QUIET)
  if(CMAKE_CROSSCOMPILING OR sysroot MATCHES "^/[^\n]")
    return()
  endif()
  foreach(name IN LISTS ARGN)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${name} OUTPUT_VARIABLE library
                    OUTPUT_STRIP_TRAILING_WHITESPACE)
    if(IS_ABSOLUTE "${library}")
      file(REAL_PATH ${library} library)
      cmake_path(GET library PARENT_PATH directory)
      target_link_options(${target} PRIVATE LINKER:--disable-new-dtags LINKER:-rpath,${directory})
    endif()
  endforeach()
endfunction()

function(weir_use_rapidjson target)
  find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)
  target_include_directories(${target} SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
  if(WEIR_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    # Only under this older name of the option does ccache 4.7 see a change to the list.
    target_compile_options(${target} PRIVATE -fsanitize-blacklist=${PROJECT_SOURCE_DIR}/cmake/rapidjson.ignorelist)
  endif()
endfunction()

# Code that has the C++ library and fmt. A second argument names another precompiled header.
function(weir_hosted target)
  target_compile_definitions(${target} PRIVATE WEIR_BUILD_BUILTIN)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${target} PRIVATE ${weir_fmt})
  list(APPEND ARGN weir_hosted_headers)
  list(GET ARGN 0 precompiled)
  weir_reuse_precompiled(${target} ${precompiled})
endfunction()

# Code that runs inside other people's programs: no exceptions, no type information, no C++ library. A sanitized build
# has no interposer, so there it is ordinary code.
function(weir_freestanding target)
  target_compile_definitions(${target} PRIVATE WEIR_BUILD_CLIENT_HALF)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  if(NOT WEIR_SANITIZE)
    # A frame that holds a path is larger than the guard page of a thread's stack, and could step over it.
    target_compile_options(${target} PRIVATE -O2 -fno-exceptions -fno-rtti -fno-threadsafe-statics -fstack-clash-protection
                                             -fasynchronous-unwind-tables -ftls-model=initial-exec -U_FORTIFY_SOURCE
                                             -fno-stack-protector)
    # These would be calls into libgcc, which asks the C library what the processor has.
    target_compile_options(${target} PRIVATE $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},aarch64>:-mno-outline-atomics>)
  endif()
  weir_reuse_precompiled(${target} weir_freestanding_headers)
endfunction()

set(freestanding_headers <algorithm> <atomic> <bit> <charconv> <cstring> <optional> <weir/module.hpp>)
weir_precompile(weir_freestanding_headers ${freestanding_headers})
weir_freestanding(weir_freestanding_headers)

set(hosted_headers ${freestanding_headers} <condition_variable> <deque> <filesystem> <fstream> <list> <memory_resource>
                   <mutex> <ranges> <set> <thread> <unordered_map> <fmt/core.h> <weir/task.hpp>
                   ${CMAKE_CURRENT_LIST_DIR}/precompiled.hpp)
weir_precompile(weir_hosted_headers ${hosted_headers})
weir_hosted(weir_hosted_headers)
