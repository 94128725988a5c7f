// A heap of timers that know their place in it, so that setting and clearing one allocates nothing.
#pragma once

#include <vector>
#include <weir/executor.hpp>

namespace weir {

class Timers {
 public:
  [[nodiscard]] Instant next() const { return heap_.empty() ? Instant::max() : heap_.front()->time; }
  [[nodiscard]] Timer& first() const { return *heap_.front(); }

  void set(Timer& timer, Instant time) {
    if (timer.place == Timer::unset) {
      timer.place = heap_.size();
      heap_.push_back(&timer);
    }
    timer.time = time;
    sift(timer, timer.place);
  }

  void clear(Timer& timer) {
    if (timer.place == Timer::unset) return;
    Timer& last = *heap_.back();
    heap_.pop_back();
    if (&last != &timer) sift(last, timer.place);
    timer.place = Timer::unset;
  }

  void clear_all_of(const Executor& owner) {
    for (Timer* timer : std::vector{heap_}) {
      if (timer->owner == &owner) clear(*timer);
    }
  }

 private:
  void put(Timer& timer, size_t place) {
    heap_[place] = &timer;
    timer.place = place;
  }

  void sift(Timer& timer, size_t place) {
    for (; place > 0 && timer.time < heap_[(place - 1) / 2]->time; place = (place - 1) / 2) {
      put(*heap_[(place - 1) / 2], place);
    }
    for (size_t child = 0; (child = 2 * place + 1) < heap_.size(); place = child) {
      if (child + 1 < heap_.size() && heap_[child + 1]->time < heap_[child]->time) ++child;
      if (timer.time <= heap_[child]->time) break;
      put(*heap_[child], place);
    }
    put(timer, place);
  }

  std::vector<Timer*> heap_;
};

}  // namespace weir
