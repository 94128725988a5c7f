// Freestanding.
#pragma once

/// For a small variable that the interposer touches in every process. Among the large tables each would cost a page
/// fault at every exec; in this section they share the page that the loader has already written.
#define WEIR_USED_AT_START [[gnu::section("weir_start")]]
