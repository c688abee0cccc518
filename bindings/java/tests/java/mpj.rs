//! The device, and `selvedge mpj`.

use crate::run;
use crate::script::TWO_HOSTS;

#[test]
fn every_scenario_passes_on_each_transport() {
    for transport in ["shm", "tcp"] {
        let script = format!("SELVEDGE_TRANSPORTS={transport} selvedge run -n 3 $RUN Ranks .");
        let Some(ran) = run(&[], &script) else { return };
        ran.passes(3);
    }
}

#[test]
fn short_sends_need_no_receive_on_a_link_that_would_have_them_wait() {
    let script = "SELVEDGE_EAGER_MAX=1k selvedge mpj -n 2 Ranks . shortSendsNeedNoReceive";
    let Some(ran) = run(&[], script) else { return };
    ran.passes(2);
}

#[test]
fn mpiexec_mixes_shared_memory_and_tcp_in_one_job() {
    let script = r#"
        printf '#!/bin/sh\nshift 2; exec $THERE sh -c "$*"\n' > ssh; chmod +x ssh
        SELVEDGE_LOG=debug mpiexec.mpich -launcher ssh -launcher-exec ./ssh -localhost 192.0.2.1 \
            -hosts 192.0.2.1:2,192.0.2.2:1 -n 3 $RUN Heat 100 2> log
        grep -o 'linked to .* by [a-z]*' log"#;
    let Some(ran) = run(&["mpiexec.mpich"], &format!("{TWO_HOSTS}{script}")) else { return };
    ran.says("3 ranks hold 1000 of heat, and rank 0 has 528", 1).says("by shm", 2);
    ran.says("by epoll", 4);
}

/// With no launcher that would end them first.
#[test]
fn a_dead_rank_raises_an_exception_on_the_others() {
    let script = "
        export MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 WORLD_SIZE=3 SELVEDGE_KEY=k
        for RANK in 0 1 2; do export RANK; $RUN Ranks . aDeadRankRaisesOnTheOthers & done; wait";
    let Some(ran) = run(&[], script) else { return };
    ran.says("raised: rank 2 has failed", 2);
}

#[test]
fn the_command_takes_javas_words_and_names_what_is_wrong() {
    let script = r#"
        mkdir 'my classes'; cp "$built/java-tests/Heat.class" 'my classes'; unset CLASSPATH
        selvedge mpj -n 2 -Xmx64m -classpath 'my classes' Heat 1
        selvedge mpj -cp 'my classes' Heat 0
        for words in '-n 2 Heat' '-n 2 -cp' '-cp . -n 2 Heat' '-jar heat.jar' 'java.lang.String'; do
            selvedge mpj $words && echo accepted
        done
        MPJ_HOME=. selvedge mpj Heat
        JAVA_HOME=. selvedge mpj Heat
        SELVEDGE_SPIN=soon selvedge mpj -cp 'my classes' Heat"#;
    let Some(ran) = run(&[], script) else { return };
    ran.says("2 ranks hold 1000 of heat, and rank 0 has 750", 1).says("1 ranks hold", 1);
    assert!(ran.output.contains("cannot load the class Heat"), "{}", ran.output);
    ran.says("accepted", 0)
        .says("needs a value", 1)
        .says("before -cp", 1)
        .says("instead of -jar", 1);
    ran.says("has no public static", 1).says("set MPJ_HOME", 1).says("set JAVA_HOME", 1);
    ran.says("SELVEDGE_SPIN", 1).says("\tat ", 0);
}
