#include "client/permit.hpp"

#include "guest/shared/machine_clock.hpp"

namespace weir::native {
namespace {

struct Credentials {
  uint32_t forks = UINT32_MAX;
  uint32_t user = 0;
  uint32_t group = 0;
  uint32_t pid = 0;
  std::vector<uint32_t> other_groups{};
};

/// As a queue does, a thread keeps those that it had at first: asking costs more than the limit does.
const Credentials& credentials() {
  thread_local Credentials known;
  if (known.forks != fork_count()) {
    std::vector<uint32_t> groups(static_cast<size_t>(std::max(::getgroups(0, nullptr), 0)));
    groups.resize(static_cast<size_t>(std::max(::getgroups(static_cast<int>(groups.size()), groups.data()), 0)));
    known = {fork_count(), ::geteuid(), ::getegid(), static_cast<uint32_t>(::getpid()), groups};
  }
  return known;
}

}  // namespace

Result<std::shared_ptr<const MappedEpoch>> MappedEpoch::of(Source& source) {
  MachineClock::calibrate();
  const Descriptor shape_file = WEIR_TRY(source.open_segment(SegmentName::Part::shape));
  Mapping shape_memory = WEIR_TRY(Mapping::of(shape_file, PROT_READ));
  const auto* shape = reinterpret_cast<const Shape*>(shape_memory.bytes().data());
  if (shape->header.version != layout_version) return fail("the runtime is of another version of Weir");
  const Descriptor state_file = WEIR_TRY(source.open_segment(SegmentName::Part::state));
  Mapping state = WEIR_TRY(Mapping::of(state_file, PROT_READ | (shape->is_queued ? 0 : PROT_WRITE), shape->state_size));
  StackView view{shape, state.bytes().data(), {}};
  for (size_t index = 0; index < shape->module_count && !shape->is_queued; ++index) {
    view.hooks.at(index) = WEIR_TRY(find_hooks(shape->modules.at(index).type.data()));
  }
  return std::make_shared<const MappedEpoch>(MappedEpoch{std::move(shape_memory), std::move(state), view});
}

InlinePermit::InlinePermit(Op op, std::string_view path, Bytes size)
    : path_{path}, context_{thread_context()}, groups_{credentials().other_groups} {
  const Credentials& own = credentials();
  const Names& names = process_names();
  caller_ = {own.user,  own.group, own.pid,  groups_,      names.program, names.resolved_program,
             names.job, {},        context_, names.account};
  request_ = {.op = op, .size = size, .path = path_, .caller = &caller_};
  charge_.total = {moves_data(op) ? size : 0_B, 1};
}

bool InlinePermit::admit(std::shared_ptr<const MappedEpoch> epoch) {
  epoch_ = std::move(epoch);
  if (epoch_->view.shape->reads_thread) caller_.thread = thread_name(thread_name_);
  traversal_.bind(epoch_->view, request_);
  const bool is_admitted = weir::admit({&traversal_, 1}, charge_, *this);
  stop_.end_wait();
  return is_admitted;
}

/// Bytes that moved beyond those asked for are paid for now.
void InlinePermit::report(int64_t result) {
  const Bytes unpaid = finish({&traversal_, 1}, charge_, result, *this);
  charge_ = {.total = {.bytes = unpaid}, .is_in_arrears = true, .has_waited = true};
  if (unpaid > 0_B) admit(epoch_);
}

Instant InlinePermit::now() { return machine_clock().now(); }

void InlinePermit::sleep(const std::atomic<uint32_t>& word, uint32_t seen, Instant time) {
  futex_wait(word, seen, time - now());
}

}  // namespace weir::native
