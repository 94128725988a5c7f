# The compiled part of include/weir.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(weir_kit STATIC ${sources})
add_library(weir::kit ALIAS weir_kit)
target_include_directories(weir_kit PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(weir_kit PUBLIC cxx_std_20)
# A portable tree has that header among its own.
target_link_libraries(weir_kit PUBLIC $<BUILD_INTERFACE:tl::expected> $<$<NOT:$<BOOL:${WEIR_PORTABLE}>>:tl::expected>)
# Not weir_hosted: modules from outside link this library, and need not have fmt.
target_compile_definitions(weir_kit PRIVATE WEIR_BUILD_BUILTIN $<BUILD_INTERFACE:$<TARGET_PROPERTY:${weir_fmt},INTERFACE_COMPILE_DEFINITIONS>>)
weir_reuse_precompiled(weir_kit weir_hosted_headers)
