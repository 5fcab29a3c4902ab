! A procedure of each kind, and a C function whose name ends like a Fortran symbol.
module heat
contains
  subroutine step()
    interface
      subroutine in_c() bind(c, name="in_c_")
      end subroutine
    end interface
    call in_c()
  end subroutine
end module

subroutine solve()
  use heat
  call step()
end subroutine

program demo
  call solve()
  call inner()
contains
  subroutine inner()
  end subroutine
end program
