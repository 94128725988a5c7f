# How everything is compiled, and where it lands.

option(WEIR_WERROR "Treat warnings as errors" OFF)
option(WEIR_PORTABLE "Install a tree that needs only glibc. For scripts/package --portable" OFF)
set(WEIR_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined. The interposer and the supervisor are then left out")
set(WEIR_WITHOUT "" CACHE STRING "Optional parts to leave out even if their libraries are there: fuse;nbd;scanner")

set(optional_parts fuse nbd scanner)
foreach(part IN LISTS WEIR_WITHOUT)
  if(NOT part IN_LIST optional_parts)
    message(FATAL_ERROR "WEIR_WITHOUT names \"${part}\"; the optional parts are ${optional_parts}")
  endif()
endforeach()

# These reach the whole build, so a project that includes Weir decides them itself.
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests and benchmarks" ON)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# The build tree is laid out as an installed one, so `weir` finds its parts in the same way in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})

add_compile_options(-Wall -Wextra -Wshadow -ffunction-sections -fdata-sections $<$<BOOL:${WEIR_WERROR}>:-Werror>)
add_link_options(LINKER:--gc-sections LINKER:--as-needed)

# Boost's errors name their own headers, which for this build are in an environment below the sources.
if(WEIR_PORTABLE)
  add_compile_options(-ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
endif()

if(WEIR_SANITIZE)
  # A target with WEIR_GUEST stands for somebody else's program in a test, and has no sanitizer.
  set(sanitized $<NOT:$<BOOL:$<TARGET_PROPERTY:WEIR_GUEST>>>)
  add_compile_options($<${sanitized}:-fsanitize=${WEIR_SANITIZE}> $<${sanitized}:-fno-sanitize-recover=all>)
  add_link_options($<${sanitized}:-fsanitize=${WEIR_SANITIZE}>)
  # Clang 14 cannot compile a coroutine with this check.
  add_compile_options($<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
endif()

# Boost's headers come without its own CMake package, which newer versions of CMake would insist on.
if(POLICY CMP0167)
  cmake_policy(SET CMP0167 OLD)
endif()
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Boost 1.74 REQUIRED)
find_package(tl-expected REQUIRED)
find_package(fmt 8 REQUIRED)

# A portable tree has no shared C++ library: libweir must load beside whichever one its host program has.
if(WEIR_PORTABLE)
  set(weir_fmt fmt::fmt-header-only)
  add_link_options($<$<LINK_LANGUAGE:CXX>:-static-libstdc++> LINKER:--exclude-libs,libstdc++.a
                   $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,SHARED_LIBRARY>:LINKER:-z,defs>)
else()
  set(weir_fmt fmt::fmt)
endif()
