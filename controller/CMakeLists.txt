# The controller reaches a runtime only through the control API.
find_package(OpenSSL 3 REQUIRED)

weir_layer(weir_controller UNITY SOURCES */*.cc USES weir_base LIBRARIES Boost::headers OpenSSL::SSL)
