cmake_minimum_required(VERSION 3.25)
project(weir VERSION 0.1.0 DESCRIPTION "A userspace I/O runtime for Linux" LANGUAGES C CXX)

include(GNUInstallDirs)
include(cmake/Settings.cmake)
include(cmake/Compiling.cmake)
include(cmake/Layers.cmake)
include(cmake/weir-module.cmake)

set(parts kit base guest/arch guest/shared guest/inline guest/attach guest/door runtime/plan runtime/engine runtime/queues
          runtime/mount runtime/control client labmods controller stacks tools packaging python)
if(BUILD_TESTING AND PROJECT_IS_TOP_LEVEL)
  enable_testing()
  list(APPEND parts tests)
  if(NOT CMAKE_CROSSCOMPILING)
    list(APPEND parts bench)
  endif()
endif()
foreach(part IN LISTS parts)
  add_subdirectory(${part})
endforeach()

include(cmake/Install.cmake)
