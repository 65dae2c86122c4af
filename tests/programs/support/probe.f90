! Prints "device" if a region has memory of its own, and otherwise exits with 3. The compiler takes
! the directives of the model that is not turned on for comments.

program probe
  implicit none
  integer :: sent(1), answer(1), other_answer(1)

  sent = 0
  !$acc parallel num_gangs(1) copyin(sent) copyout(answer)
  sent(1) = sent(1) + 1
  answer(1) = 1
  !$acc end parallel
  !$omp target map(to: sent) map(from: other_answer)
  sent(1) = sent(1) + 1
  other_answer(1) = 1
  !$omp end target
  if (sent(1) == 2 .or. answer(1) /= 1 .or. other_answer(1) /= 1) stop 3
  print '(a)', 'device'
end program
