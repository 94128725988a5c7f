weir_module(permissions SOURCES permissions.cc)
