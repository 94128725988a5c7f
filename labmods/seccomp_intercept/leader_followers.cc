#include "leader_followers.hpp"

#include <pthread.h>

#include <utility>

namespace weir::supervisor {
namespace {

constexpr Duration time_wary = 2s;

struct Serving {
  LeaderFollowers* turns = nullptr;
  uint64_t call = 0;
};

thread_local Serving serving;

}  // namespace

bool start_thread(void* (*function)(void*), void* argument) {
  constexpr size_t stack_size = (512_KiB).count;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_size);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread{};
  const bool has_started = pthread_create(&thread, &attributes, function, argument) == 0;
  pthread_attr_destroy(&attributes);
  return has_started;
}

LeaderFollowers::LeaderFollowers(std::function<void()> work, size_t most_threads)
    : work_{std::move(work)}, most_threads_{most_threads} {
  ::sem_init(&lead_, 0, 0);
}

void LeaderFollowers::await_lead() {
  while (::sem_wait(&lead_) != 0) continue;
}

void LeaderFollowers::begin_call(Instant now) {
  serving = {this, ++call_count_};
  leaders_call_ = serving.call;
  if (now < hands_over_until_.load()) pass_on(serving.call);
}

bool LeaderFollowers::end_call() {
  if (uint64_t call = std::exchange(serving, {}).call; leaders_call_.compare_exchange_strong(call, 0)) return true;
  ++spare_count_;
  return false;
}

void LeaderFollowers::look_for_stall(Instant now) {
  const uint64_t count = call_count_;
  has_calls_ = std::exchange(count_at_last_look_, count) != count;
  const uint64_t call = leaders_call_;
  if (std::exchange(call_at_last_look_, call) == call && pass_on(call)) hands_over_until_ = now + time_wary;
}

bool LeaderFollowers::pass_on(uint64_t call) {
  if (call == 0 || !leaders_call_.compare_exchange_strong(call, 0)) return false;
  wake_another();
  return true;
}

/// Where no thread can be made, the lead waits for the first that finishes its call.
void LeaderFollowers::wake_another() {
  const auto work = [](void* turns) -> void* {
    static_cast<LeaderFollowers*>(turns)->work_();
    return nullptr;
  };
  if (spare_count_-- <= 0 && thread_count_ < most_threads_ && start_thread(work, this)) {
    ++thread_count_;
    ++spare_count_;
  }
  ::sem_post(&lead_);
}

void before_blocking() {
  if (serving.turns != nullptr) serving.turns->pass_on(serving.call);
}

}  // namespace weir::supervisor
