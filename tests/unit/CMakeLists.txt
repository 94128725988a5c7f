find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(weir_unit_tests ${sources})
target_link_libraries(weir_unit_tests PRIVATE weir_controller weir_runtime weir_modules weir_command_line GTest::gmock rapidcheck)
# Assertions are slow to optimize, and gain nothing from it.
target_compile_options(weir_unit_tests PRIVATE -O0)
gtest_discover_tests(weir_unit_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit TIMEOUT 240)
