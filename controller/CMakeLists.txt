# The controller reaches a runtime only through the control API. It links the runtime's library for YAML, JSON and sockets.
find_package(Boost 1.74 REQUIRED)
find_package(OpenSSL 3 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS */*.cc)
add_library(weir_controller STATIC ${sources})
target_link_libraries(weir_controller PUBLIC weir_runtime PRIVATE Boost::headers OpenSSL::SSL)
