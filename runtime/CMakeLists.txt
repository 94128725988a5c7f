# The runtime names no module: each program that links it also links weir_modules.
find_package(Boost 1.74 REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)
find_package(yaml-cpp REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc */*.cc)
add_library(weir_runtime STATIC ${sources})
target_include_directories(weir_runtime PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(weir_runtime PUBLIC WEIR_VERSION="${PROJECT_VERSION}")
target_include_directories(weir_runtime SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
# yaml-cpp's target has a namespace from version 0.8 on.
target_link_libraries(weir_runtime PUBLIC weir_kit Threads::Threads
                      PRIVATE Boost::headers
                              $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)

file(RELATIVE_PATH stacks_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/weir/stacks)
set_property(SOURCE base/install_tree.cc PROPERTY COMPILE_DEFINITIONS WEIR_STACKS_FROM_BIN="${stacks_from_bin}")
file(RELATIVE_PATH modules_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/weir/modules)
set_property(SOURCE stack/registry.cc PROPERTY COMPILE_DEFINITIONS WEIR_MODULES_FROM_BIN="${modules_from_bin}")
