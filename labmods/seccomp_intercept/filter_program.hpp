// The system calls that the whole filter sends to the supervisor, and where each keeps its arguments.
#pragma once

#include <linux/filter.h>

#include <vector>
#include <weir/request.hpp>

namespace weir::supervisor {

struct CallShape {
  enum class Family : uint8_t { buffer, vector, copy, named, aio, ring, exec, sigaction };
  static constexpr int8_t none = -1;

  int16_t number;
  Family family;
  Op op = Op::read;
  // Indexes of arguments.
  int8_t descriptor = none;
  int8_t path = none;
  int8_t offset = none;
  /// For a call that names two places: it is charged once, to the first that is governed.
  int8_t other_descriptor = none;
  int8_t other_path = none;
};

/// Null for a call that the filter lets through.
const CallShape* shape_of(long number);

/// Empty if libseccomp cannot make it.
std::vector<sock_filter> whole_filter();

}  // namespace weir::supervisor
