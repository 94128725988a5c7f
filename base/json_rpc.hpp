// The envelope of JSON-RPC 2.0, for runtimes, controllers and their clients. An `id` is passed as JSON text.
#pragma once

#include "base/json.hpp"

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

ErrorCode code_of(Fault fault);

/// These end in a newline. Null `params` are left out, and an empty `id` makes a notification.
std::string request_line(std::string_view method, const Value& params = {}, std::string_view id = "1");
std::string request_line(std::string_view method, WriteJson write_params);

/// Why `request` is malformed, or null if it is not.
const char* flaw_in_request(const Value& request);
/// The id with which to answer `request`: "null" if it has no valid one.
std::string id_of_request(const Value& request);

/// These have no newline, since a batch joins several responses into one line.
std::string result_response(std::string_view id, const Value& result);
std::string result_response(std::string_view id, WriteJson write_result);
std::string error_response(std::string_view id, ErrorCode code, std::string_view message);
/// If the error has a position, the response also has its parts as `data`.
std::string error_response(std::string_view id, const Error& error);

/// The result in a response, or the server's error with its fault and position. Messages call the sender `server`.
Result<Value> result_in_response(Value response, std::string_view server);

}  // namespace weir::control
