! An update fetches an array that a queued region is still to write. GCC's NVIDIA plugin forgives
! this, because there a synchronous copy happens to wait for every queue.
! check: race: a download reads .* which a region on a queue writes
program update_before_wait
  implicit none
  integer, parameter :: n = 1024
  integer :: a(n), i

  !$acc data create(a)
  !$acc parallel loop async(1) ! [writes]
  do i = 1, n
    a(i) = i
  end do
#ifdef CORRECTED
  !$acc wait(1)
#endif
  !$acc update self(a) ! [reads]
  !$acc wait
  !$acc end data

  if (a(n) /= n) error stop 'wrong answer'
end program
