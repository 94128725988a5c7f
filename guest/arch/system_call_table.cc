#include "guest/arch/system_call_table.hpp"
