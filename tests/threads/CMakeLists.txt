# Rings, workers and the orchestrator on real threads.
find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(weir_thread_tests core_migrator_test.cc workers_test.cc)
target_link_libraries(weir_thread_tests PRIVATE GTest::gtest_main Threads::Threads)
target_link_libraries(weir_thread_tests PRIVATE weir_runtime)
target_compile_options(weir_thread_tests PRIVATE -O0)
gtest_discover_tests(weir_thread_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit TIMEOUT 120)
