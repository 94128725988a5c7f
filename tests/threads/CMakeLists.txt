# Rings, workers and the orchestrator on real threads.
find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(weir_thread_tests elbow_room_test.cc workers_test.cc)
target_link_libraries(weir_thread_tests PRIVATE GTest::gtest_main Threads::Threads)
if(WEIR_SANITIZE STREQUAL thread)
  # Only what they run, so that ThreadSanitizer's build is a short one.
  set(parts queued/assignment queued/elbow_room queued/engine queued/engine_change queued/engine_jobs queued/futex_set
            queued/orchestrator queued/queue queued/threads queued/worker stack/placement stack/mount_name inline/stack_view)
  list(TRANSFORM parts REPLACE ".+" "${PROJECT_SOURCE_DIR}/runtime/\\0.cc")
  set(kit decimal options quantity result text value)
  list(TRANSFORM kit REPLACE ".+" "${PROJECT_SOURCE_DIR}/kit/\\0.cc")
  target_sources(weir_thread_tests PRIVATE ${parts} ${kit})
  target_include_directories(weir_thread_tests PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
else()
  target_link_libraries(weir_thread_tests PRIVATE weir_runtime)
  target_compile_options(weir_thread_tests PRIVATE -O0)
endif()
gtest_discover_tests(weir_thread_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit TIMEOUT 120)
