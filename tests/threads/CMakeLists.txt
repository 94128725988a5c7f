# Rings, workers and the orchestrator on real threads.
add_executable(weir_thread_tests core_migrator_test.cc workers_test.cc)
weir_test(weir_thread_tests)
target_link_libraries(weir_thread_tests PRIVATE weir_runtime_mount weir_guest_door GTest::gtest_main)
gtest_discover_tests(weir_thread_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit TIMEOUT ${short_timeout})
