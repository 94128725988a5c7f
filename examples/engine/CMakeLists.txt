# cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(engine LANGUAGES C)

find_package(weir REQUIRED)
add_executable(engine engine.c)
target_link_libraries(engine PRIVATE weir::weir)
