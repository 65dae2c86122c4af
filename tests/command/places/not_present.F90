! One of three arrays in a present clause was never entered, while earlier work is still queued.
! A comment in brackets names a line for the tests.
module ocean
  implicit none
contains
  subroutine pressure(u, v, ice)
    real(8) :: u(4096), v(4096), ice(4096)
    integer :: i
    !$acc parallel loop async(1) & ! [absent]
    !$acc& present(u, v, ice)
    do i = 1, 4096
      u(i) = v(i) + ice(i)
    end do
  end subroutine
end module

program not_present
  use ocean
  implicit none
  real(8), save :: u(4096) = 1, v(4096) = 2, ice(4096) = 3
  integer :: i
  !$acc enter data copyin(u, v) ! [enter]
  !$acc parallel loop present(u, v) async(1)
  do i = 1, 4096
    u(i) = u(i) + v(i)
  end do
  call pressure(u, v, ice)
  !$acc wait
end program
