//! A rank names its launcher as tracer, which under Yama lets the other ranks copy from it.

use crate::script::run;

/// Each rank is behind two wrappers. It prints whom it should name, and whom it does.
const RANK: &str = r#"sh -c '
    strace -f -e trace=prctl -o trace.$$ $RUN
    echo "named $(grep -o "PR_SET_PTRACER, [0-9]*" trace.$$ | sort -u | sed "s/, $PPID\$/ its launcher/")."'"#;

#[test]
fn a_rank_names_the_process_that_gave_it_its_variables() {
    for launcher in ["mpiexec.mpich", "mpirun.openmpi --oversubscribe"] {
        let programs = [launcher.split(' ').next().unwrap(), "strace"];
        let Some(ran) = run(&programs, &format!("SIZE=2 JOINS=0 {launcher} -n 2 {RANK}")) else {
            continue;
        };
        ran.passes(2).says("named PR_SET_PTRACER its launcher.", 2);
    }
}

#[test]
fn nobody_is_named_outside_a_job_or_with_kernel_copies_off() {
    let script = format!(
        "export JOINS=0; {RANK}; SIZE=2 SELVEDGE_KERNEL_COPY=off mpiexec.mpich -n 2 {RANK}"
    );
    let Some(ran) = run(&["mpiexec.mpich", "strace"], &script) else { return };
    ran.passes(3).says("named .", 3);
}
