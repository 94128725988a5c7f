weir_module(cache SOURCES cache.cc)
