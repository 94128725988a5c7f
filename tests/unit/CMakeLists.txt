find_package(rapidcheck REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(weir_unit_tests ${sources})
weir_test(weir_unit_tests)
target_link_libraries(weir_unit_tests PRIVATE weir_controller weir_command_line weir_guest_door weir_modules rapidcheck)
gtest_discover_tests(weir_unit_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit TIMEOUT ${unit_timeout})
