# The compiled part of include/weir.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(weir_kit STATIC ${sources})
add_library(weir::kit ALIAS weir_kit)
target_include_directories(weir_kit PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(weir_kit PUBLIC cxx_std_20)
target_link_libraries(weir_kit PUBLIC tl::expected)
