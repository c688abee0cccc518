//! Sockets, the agent and the asynchronous API.

use crate::run;
use crate::script::TWO_HOSTS;

const TALK: &str = r#"
    agent="-javaagent:$JAR"; export SELVEDGE_LOG=debug
    # Takes the server's command, and sets $port once it listens.
    serve() { rm -f port; mkfifo port; "$@" > port 2> server.log & read -r port < port; }
    # Shows what the client heard, and its links.
    talk() {
        "$@" 2> log | paste -sd ' '
        sed -En 's/^selvedge: info: .* (linked to .* by [a-z]*).*/\1/p; t; /^selvedge: (debug|info)/!p' log
    }
"#;

#[test]
fn the_unit_tests_pass_on_each_transport() {
    for transport in ["shm", "tcp"] {
        let script = format!(
            r#"SELVEDGE_TRANSPORTS={transport} java -cp "$JAR:$CLASSPATH" org.junit.runner.JUnitCore \
                SocketTest EndpointTest RmiTest ChaosTest"#
        );
        let Some(ran) = run(&[], &script) else { return };
        ran.says("OK (61 tests)", 1);
    }
}

#[test]
fn sockets_behave_the_same_under_the_agent() {
    let script = r#"
        java "-javaagent:$JAR" org.junit.runner.JUnitCore SocketTest
        awk '/^Tcp:/ { opens = $7 } END { print "TCP accepted " opens "." }' /proc/net/snmp"#;
    let Some(ran) = run(&[], script) else { return };
    ran.says("OK (46 tests)", 1).says("stays on plain TCP", 0).says("TCP accepted 0.", 1);
}

#[test]
fn channels_behave_the_same_with_the_agent_and_without() {
    let script = r#"
        java org.junit.runner.JUnitCore ChannelTest
        SELVEDGE_LOG=debug java "-javaagent:$JAR" org.junit.runner.JUnitCore ChannelTest"#;
    let Some(ran) = run(&[], script) else { return };
    ran.says("OK (43 tests)", 2).says("stays on plain TCP", 0);
    assert!(ran.output.contains("by shm"), "{}", ran.output);
}

#[test]
fn the_agent_starts_in_a_heap_smaller_than_its_library() {
    let script = r#"java -Xmx8m "-javaagent:$JAR" -version && echo started"#;
    let Some(ran) = run(&[], script) else { return };
    ran.says("started", 1);
}

#[test]
fn the_agent_upgrades_only_a_pair_that_both_have_it() {
    let script = r#"
        serve java "$agent" Talk serve 0 0.0.0.0 2
        echo plain client: $(talk java Talk ask $port 127.0.0.1 me).
        echo both: $(talk java "$agent" Talk ask $port 127.0.0.1 me | sed 's/linked.* by//').
        serve java Talk serve 0 127.0.0.1 1
        echo plain server: $(talk java "$agent" Talk ask $port 127.0.0.1 me).
        serve java "$agent" Talk serve 0 127.0.0.1 1
        echo killed: $(talk java "$agent" Talk ask $port 127.0.0.1 die)."#;
    let Some(ran) = run(&[], &format!("{TALK}{script}")) else { return };
    ran.says("plain client: hello true.", 1).says("both: hello true shm.", 1);
    ran.says("plain server: hello true.", 1).says("killed: hello Connection reset", 1);
}

#[test]
fn the_agent_crosses_hosts_only_to_a_listed_endpoint() {
    let script = r#"
        export SELVEDGE_KEY=k; listed=$'-Dselvedge.endpoints= LocalHost:1,, 192.0.2.2 : 7000-7001\r\n'
        serve $THERE java "$agent" "$listed" Talk serve 7002 0.0.0.0 1
        echo unlisted: $(talk java "$agent" "$listed" Talk ask $port 192.0.2.2 me).
        serve $THERE java "$agent" "$listed" Talk serve 7001 0.0.0.0 1
        echo wrong key: $(SELVEDGE_KEY=x talk java "$agent" "$listed" Talk ask $port 192.0.2.2 me).
        echo listed: $(talk java "$agent" "$listed" Talk ask $port 192.0.2.2 me).
        talk java "$agent" -Dselvedge.endpoints=7000 Talk
        SELVEDGE_SPIN=soon talk java "$agent" Talk"#;
    let Some(ran) = run(&[], &format!("{TWO_HOSTS}{TALK}{script}")) else { return };
    ran.says("unlisted: hello true.", 1)
        .says("\nlisted: hello true linked to", 1)
        .says("by shm", 0);
    ran.says("wrong key: cannot reach", 1);
    ran.says("selvedge.endpoints has '7000'", 1).says("selvedge: SELVEDGE_SPIN", 1);
}

/// The name is anyone's to take, and the address is a secret.
#[test]
fn another_users_client_stays_on_tcp() {
    let script = r#"
        chmod 777 .; cp -r "$JAR" "$built/java-tests" .
        serve java "$agent" Talk serve 0 127.0.0.1 1
        echo stranger: $(talk setpriv --reuid=65534 java -javaagent:selvedge.jar -cp java-tests \
            Talk ask $port 127.0.0.1 me)."#;
    if !crate::needs::command(&["setpriv", "--reuid=65534", "true"]) {
        return;
    }
    let Some(ran) = run(&[], &format!("{TALK}{script}")) else { return };
    ran.says("stranger: hello true.", 1);
}

#[test]
fn the_programs_policy_decides_under_a_security_manager() {
    let script = r#"
        echo 'grant {
            permission java.net.SocketPermission "localhost:7000", "listen,connect";
            permission java.net.SocketPermission "127.0.0.1:1024-", "accept";
        };' > policy
        guarded() { java "$agent" -Djava.security.policy=policy "$@" Guarded 2>> log; echo; }
        guarded -Djava.security.manager=allow
        guarded -Djava.security.manager
        guarded -Djava.security.manager -Dselvedge.endpoints=127.0.0.1:7000
        cat log"#;
    let Some(ran) = run(&[], &format!("{TALK}{script}")) else { return };
    let verdicts = "talk 7, listen denied, connect denied, accept denied, stranger -1, \
                    endpoint denied, property denied";
    ran.says(verdicts, 3).says("by shm", 6).says("stays on plain TCP", 0);
}

#[test]
fn a_listener_is_announced_before_the_kernel_takes_a_client() {
    let Some(ran) = run(&[], r#"java "-javaagent:$JAR" EarlyBird"#) else { return };
    ran.says("announced: true", 5);
}

#[test]
fn a_listed_port_takes_more_clients_at_once_than_wait_in_its_worker() {
    let script = r#"
        ulimit -n $(ulimit -Hn)
        java "-javaagent:$JAR" -Dselvedge.endpoints=127.0.0.1:7000 Storm 7000 1200"#;
    let Some(ran) = run(&[], script) else { return };
    ran.says("1200 connected, few threads: true", 1);
}

#[test]
fn a_connect_keeps_its_timeout_when_the_listener_is_stopped() {
    let script = r#"
        serve sh -c 'echo $$ > pid; exec java "$@"' - "$agent" Talk serve 0 127.0.0.1 1
        kill -STOP $(cat pid)
        talk java "$agent" Hurried $port
        kill -KILL $(cat pid)"#;
    let Some(ran) = run(&[], &format!("{TALK}{script}")) else { return };
    ran.says("in time: true", 1);
}

#[test]
fn a_buffer_that_is_freed_during_an_operation_outlasts_it() {
    let script = r#"
        incubator=$(java --list-modules | sed -n 's/^\(jdk.incubator.foreign\)@.*/--add-modules=\1/p')
        java $incubator -cp "$JAR:$CLASSPATH" Freeing"#;
    let Some(ran) = run(&[], script) else { return };
    ran.says("cleaners wait\narenas stay open", 1);
}

#[test]
fn warnings_go_to_standard_error() {
    let script = r#"SELVEDGE_SPINN=0 java -cp "$JAR:$CLASSPATH" Overlap 1"#;
    let Some(ran) = run(&[], script) else { return };
    assert!(ran.output.contains("did you mean SELVEDGE_SPIN?"), "{}", ran.output);
}

#[test]
fn the_examples_run() {
    let script = r#"
        serve java "$agent" Counters serve 1099
        talk java Counters count 1099 apples
        talk java "$agent" Counters count 1099 apples
        SELVEDGE_LOG= java -cp "$JAR:$CLASSPATH" Overlap 1"#;
    let Some(ran) = run(&[], &format!("{TALK}{script}")) else { return };
    ran.says("apples: 1000\napples: 2000\nlinked to", 1).says("by shm", 2).says(" ms\n", 3);
}
