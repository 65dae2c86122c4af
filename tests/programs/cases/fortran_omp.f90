! A Fortran program that ends during a `target nowait` region.
!
! flags: -fopenmp
! portable: yes
! except: layer
! stdout: started
! report: drained >= 1 and abandoned == 0
!
! case: program_ends
! case: stop_keeps_its_code
! status: 3
! stderr: STOP 3

program fortran_omp
  implicit none
  integer(8), save :: x = 1
  integer(8) :: y
  integer :: i
  character(40) :: name

  call get_command_argument(1, name)
  print '(a)', 'started'
  !$omp target map(tofrom: x) private(i, y) nowait
  y = x
  do i = 1, 40000000
    y = iand(ieor(y, ishft(y, -7)) * 1664525 + 12345, 2147483647_8)
  end do
  x = y
  !$omp end target
  if (name == 'stop_keeps_its_code') stop 3
end program
