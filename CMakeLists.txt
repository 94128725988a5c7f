cmake_minimum_required(VERSION 3.25)
project(weir VERSION 0.1.0 DESCRIPTION "A userspace I/O runtime for Linux" LANGUAGES C CXX)

include(GNUInstallDirs)
include(cmake/Settings.cmake)
include(cmake/Modules.cmake)

set(parts kit labmods runtime controller client stacks tools)
if(BUILD_TESTING)
  enable_testing()
  list(APPEND parts tests bench)
endif()
foreach(part IN LISTS parts)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
    add_subdirectory(${part})
  endif()
endforeach()

include(cmake/Install.cmake)
