# A project that knows Weir only as an installed package.
cmake_minimum_required(VERSION 3.25)
project(tagger LANGUAGES C)

find_package(weir REQUIRED)
find_package(Threads REQUIRED)
add_executable(tagger tagger.c)
target_link_libraries(tagger PRIVATE weir::weir Threads::Threads)
