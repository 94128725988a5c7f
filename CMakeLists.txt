cmake_minimum_required(VERSION 3.25)
project(weir VERSION 0.1.0 DESCRIPTION "A userspace I/O runtime for Linux" LANGUAGES C CXX)

include(GNUInstallDirs)
include(cmake/Settings.cmake)
include(cmake/Modules.cmake)

add_subdirectory(kit)
add_subdirectory(labmods)
add_subdirectory(runtime)
