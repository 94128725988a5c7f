weir_module(link SOURCES link.cc)
