// The kernel's interface to io_uring. liburing's copy of that header is newer than an old system's own.
#pragma once

// Older copies take this for granted.
#include <linux/time_types.h>
// The comment keeps the two in this order.
#include <liburing/io_uring.h>
