weir_module(blk_switch SOURCES blk_switch.cc)
