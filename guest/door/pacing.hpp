// What `weir run --pace` asks of its pacer, which answers with one byte when the bytes are paid for.
#pragma once

#include <sys/types.h>

#include <array>
#include <weir/request.hpp>

namespace weir::guest {

struct PacingOrder {
  static constexpr uint32_t current_version = 1;

  uint32_t version = current_version;
  Op op = Op::read;
  Bytes bytes{};
  /// Those that are stopped meanwhile, up to the first 0. Rules see the first as the caller.
  std::array<pid_t, 256> processes{};
  std::array<char, 4096> path{};
};

}  // namespace weir::guest
