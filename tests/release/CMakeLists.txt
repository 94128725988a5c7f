# A project that gets Weir through FetchContent, and checks that Weir leaves it alone. scripts/check-release builds it.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES C)

function(describe_settings result)
  get_directory_property(compile_options COMPILE_OPTIONS)
  get_directory_property(link_options LINK_OPTIONS)
  set(settings "${compile_options} ${link_options}")
  foreach(name BUILD_TESTING CMAKE_BUILD_TYPE CMAKE_C_FLAGS CMAKE_EXPORT_COMPILE_COMMANDS CMAKE_RUNTIME_OUTPUT_DIRECTORY)
    string(APPEND settings " ${name}=${${name}}")
  endforeach()
  set(${result} "${settings}" PARENT_SCOPE)
endfunction()

describe_settings(before)
include(FetchContent)
FetchContent_Declare(weir GIT_REPOSITORY ${WEIR_URL} GIT_TAG ${WEIR_COMMIT})
FetchContent_MakeAvailable(weir)
describe_settings(after)

if(NOT before STREQUAL after)
  message(FATAL_ERROR "Weir changed this project's settings from\n ${before}\nto\n ${after}")
endif()
if(TARGET weir_unit_tests OR EXISTS ${CMAKE_BINARY_DIR}/CPackConfig.cmake)
  message(FATAL_ERROR "Weir brought its tests or its package")
endif()

add_executable(engine ${weir_SOURCE_DIR}/examples/engine/engine.c)
target_link_libraries(engine PRIVATE weir::weir)
