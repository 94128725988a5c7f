# Apart from the unit tests, since it brings a driver of its own.
find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS *.cc ${PROJECT_SOURCE_DIR}/tools/weir/store/*.cc)
add_executable(weir_storage_tests ${sources})
target_link_libraries(weir_storage_tests PRIVATE weir_runtime weir_modules GTest::gmock GTest::gtest_main)
target_compile_definitions(weir_storage_tests PRIVATE WEIR_BUILD_BUILTIN)
set_source_files_properties(files_test.cc keys_test.cc recovery_test.cc replay_test.cc PROPERTIES COMPILE_OPTIONS -O0)
gtest_discover_tests(weir_storage_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit TIMEOUT 120)
