cmake_minimum_required(VERSION 3.25)
project(weir VERSION 0.1.0 DESCRIPTION "A userspace I/O runtime for Linux" LANGUAGES C CXX)

include(GNUInstallDirs)
include(cmake/Settings.cmake)
include(cmake/Modules.cmake)

set(parts kit labmods runtime controller client stacks tools packaging)
if(BUILD_TESTING AND PROJECT_IS_TOP_LEVEL)
  enable_testing()
  list(APPEND parts tests bench)
endif()
foreach(part IN LISTS parts)
  add_subdirectory(${part})
endforeach()

include(cmake/Install.cmake)

if(WEIR_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  include(cmake/PrecompiledHeaders.cmake)
endif()
