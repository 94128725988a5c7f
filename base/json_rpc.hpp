// What both ends of the control API agree on.
#pragma once

#include <array>
#include <cstddef>
#include <weir/result.hpp>

namespace weir::control {

/// JSON-RPC's own codes, and Weir's in the range that it leaves to servers.
enum class ErrorCode : int {
  parse_error = -32700,
  invalid_request = -32600,
  unknown_method = -32601,
  invalid_params = -32602,
  internal = -32603,
  failed = -32000,
  not_found = -32001,
  denied = -32002,
};

inline constexpr std::array<std::pair<Fault, ErrorCode>, 4> fault_codes{{
    {Fault::failed, ErrorCode::failed},
    {Fault::bad_input, ErrorCode::invalid_params},
    {Fault::not_found, ErrorCode::not_found},
    {Fault::denied, ErrorCode::denied},
}};

/// How much one line may ask of the server's only thread.
struct Allowance {
  size_t line_bytes;
  size_t batch_calls;
};

/// For the runtime's user and root. The line has room for the largest stack file, however it is escaped.
inline constexpr Allowance owners_allowance{.line_bytes = size_t{8} << 20U, .batch_calls = 100'000};
inline constexpr Allowance guests_allowance{.line_bytes = size_t{64} << 10U, .batch_calls = 16};

}  // namespace weir::control
