find_package(GTest REQUIRED)
include(GoogleTest)

# A test may include any file. It is not optimized: assertions are slow to optimize, and gain nothing from it.
function(weir_test target)
  weir_hosted(${target} weir_test_headers)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE -O0)
  target_link_libraries(${target} PRIVATE GTest::gmock)
endfunction()
weir_precompile(weir_test_headers ${hosted_headers} <gmock/gmock.h>)
weir_test(weir_test_headers)

set(unit_timeout 240)
set(short_timeout 120)
if(CMAKE_CROSSCOMPILING)
  # They run under an emulator.
  set(unit_timeout 1200)
  set(short_timeout 1200)
endif()

foreach(part unit storage threads fuzz e2e)
  add_subdirectory(${part})
endforeach()
