# Apart from the unit tests, since it brings a driver of its own.
file(GLOB sources CONFIGURE_DEPENDS *.cc ${PROJECT_SOURCE_DIR}/tools/weir/store/*.cc)
add_executable(weir_storage_tests ${sources})
weir_test(weir_storage_tests)
target_link_libraries(weir_storage_tests PRIVATE weir_runtime_mount weir_guest_door weir_modules GTest::gtest_main)
gtest_discover_tests(weir_storage_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit TIMEOUT ${short_timeout})
