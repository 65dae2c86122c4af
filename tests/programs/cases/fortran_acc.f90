! OpenACC in Fortran, whose own run-time library buffers the output and sets the status.
!
! flags: -fopenacc
! stdout: started
!
! case: program_ends
! portable: yes
! report: drained >= 1 and abandoned == 0
! case: program_ends.abandon
! env: OFFMAP_FINI=abandon
! stderr: offmap: abandoned.*churn.*
! report: abandoned >= 1
! case: stop_keeps_its_code
! portable: yes
! status: 3
! stderr: STOP 3
! report: drained >= 1 and abandoned == 0
! case: data_region_ends
! stock: passes
! case: array_is_deallocated
! stock: passes
! report: abandoned == 0

program fortran_acc
  implicit none
  integer, parameter :: n = 1000
  integer(8), allocatable :: a(:)
  character(40) :: name

  call get_command_argument(1, name)
  allocate (a(n), source=1_8)
  print '(a)', 'started'
  select case (name)
  case ('program_ends')
    !$acc enter data copyin(a)
    call churn(a, 40000000)
  case ('stop_keeps_its_code')
    !$acc enter data copyin(a)
    call churn(a, 40000000)
    stop 3
  case ('data_region_ends')
    !$acc data copy(a)
    call churn(a, 4000000)
    !$acc end data
    if (any(a(2:) /= 2)) error stop 99
  case ('array_is_deallocated')
    !$acc enter data copyin(a) async(1)
    call churn(a, 4000000)
    !$acc exit data delete(a) async(1)
    deallocate (a)
  case default
    error stop 98
  end select

contains

  subroutine churn(a, rounds)
    integer(8) :: a(n), x
    integer, value :: rounds
    integer :: i
    !$acc parallel num_gangs(1) present(a) private(x) async(1)
    x = a(1)
    !$acc loop seq
    do i = 1, rounds
      x = iand(ieor(x, ishft(x, -7)) * 1664525 + 12345, 2147483647_8)
    end do
    a = a + 1
    a(1) = x
    !$acc end parallel
  end subroutine
end program
