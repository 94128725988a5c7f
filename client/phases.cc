// What a job declares to a controller that runs IO-Sets.
#include <weir/weir.h>

#include <weir/quantity.hpp>

#include "base/rpc_client.hpp"
#include "client/process.hpp"

namespace weir::native {
namespace {

int declare(const char* key, const Value& value) try {
  const std::string& job = process_names().job;
  if (job.empty()) return refuse(EINVAL, "this process has no job; set WEIR_JOB, or use `weir run --job`");
  const Result<Value> answer = control::call_daemon("declare_job", Value::map({{"job", job}, {key, value}}));
  return answer ? 0 : refuse(answer.error());
} catch (const std::bad_alloc&) {
  return -ENOMEM;
}

}  // namespace
}  // namespace weir::native

int weir_declare_period(int64_t nanoseconds) {
  return weir::native::declare("period", weir::to_text(weir::Duration{nanoseconds}));
}
int weir_declare_phase(int is_in_phase) { return weir::native::declare("in_phase", is_in_phase != 0); }
