<!-- The jars of Beam's Spark job server. Each profile is fetched into a folder of its own. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>shardsmith</groupId>
  <artifactId>job-server</artifactId>
  <version>1</version>
  <profiles>
    <!-- Spark itself, for a machine that has no SPARK_HOME. -->
    <profile>
      <id>spark</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.spark</groupId>
          <artifactId>spark-streaming_2.12</artifactId>
          <version>3.5.10</version>
        </dependency>
        <!-- Maven would choose an older one than Spark's logger needs, and nothing would be logged. -->
        <dependency>
          <groupId>org.slf4j</groupId>
          <artifactId>slf4j-api</artifactId>
          <version>2.0.7</version>
        </dependency>
        <!-- Likewise, and Spark's event log would fail. -->
        <dependency>
          <groupId>com.fasterxml.jackson.core</groupId>
          <artifactId>jackson-core</artifactId>
          <version>2.15.2</version>
        </dependency>
      </dependencies>
    </profile>
    <!-- Beam's runner, which is sent to a cluster's executors. Google's clients would clash with their Guava. -->
    <profile>
      <id>beam</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.beam</groupId>
          <artifactId>beam-runners-spark-3</artifactId>
          <version>${beam.version}</version>
          <exclusions>
            <exclusion>
              <groupId>org.apache.beam</groupId>
              <artifactId>beam-sdks-java-extensions-google-cloud-platform-core</artifactId>
            </exclusion>
            <exclusion>
              <groupId>com.google.cloud</groupId>
              <artifactId>*</artifactId>
            </exclusion>
            <exclusion>
              <groupId>org.apache.spark</groupId>
              <artifactId>*</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
      </dependencies>
    </profile>
    <!-- The server uses none of these, but does not start without them. -->
    <profile>
      <id>server</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.beam</groupId>
          <artifactId>beam-sdks-java-extensions-google-cloud-platform-core</artifactId>
          <version>${beam.version}</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
